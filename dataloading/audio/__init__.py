"""Data of the job `audio`: sound classification."""
