"""Models of the job `audio`: sound classification."""
