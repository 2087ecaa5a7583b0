"""Data for multi-task dense prediction: photographs with a label for every pixel, in up to six maps."""
