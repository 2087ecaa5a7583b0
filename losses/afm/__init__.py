"""The losses of the AFM models, and the model outputs that they read."""
