"""The `prior` and `questionnaire` jobs."""
