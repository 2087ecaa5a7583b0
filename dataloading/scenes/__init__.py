"""Data of the job `scenes`: scene graphs."""
