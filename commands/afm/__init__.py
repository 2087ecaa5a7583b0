"""The commands that only the AFM job has."""
