"""The run folder: checkpoints, logs, the lock and provenance."""
