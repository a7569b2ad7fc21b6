"""The design study: how well each sampling design and sample size estimates a logit."""
