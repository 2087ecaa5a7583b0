"""Photographs with scene graphs: reading and checking them, their vocabulary, and batches of square images."""
