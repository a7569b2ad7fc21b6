"""The scenarios, methods and summaries of bias.py."""
