"""Generated images with exact labels, for the demos and benchmarks."""
