"""Images of roads and vessels with their labels: reading, checking, resampling, and patches with targets."""
