"""Data of the job `multitask`: multi-task dense prediction."""
