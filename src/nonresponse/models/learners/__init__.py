"""Cross-fitted learners for a numeric or binary target: an additive model, and boosted trees on its residuals."""
