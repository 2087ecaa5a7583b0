"""Coordinate systems, and moving graphs between them."""
