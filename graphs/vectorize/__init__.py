"""Turning a mask into the graph of its centre lines."""
