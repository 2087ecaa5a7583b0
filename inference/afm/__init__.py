"""What the AFM job does without a trained model: `identify`, which ranks candidate molecules for a scan."""
