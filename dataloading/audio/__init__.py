"""Audio data: the CSV of clips, reading recordings, augmented crops, and synthetic bird song for the demo."""
