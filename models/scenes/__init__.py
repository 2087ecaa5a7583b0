"""Models of the job `scenes`: scene graphs."""
