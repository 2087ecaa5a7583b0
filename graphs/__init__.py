"""The `Graph` class, with its geometry, coordinate systems, file formats and plots."""
