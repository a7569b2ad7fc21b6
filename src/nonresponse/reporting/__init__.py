"""The report's page frame, tables and charts. Knows no job."""
