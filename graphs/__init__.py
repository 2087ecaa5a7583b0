"""Graphs, the frames that tie them to images, their files and their pictures."""
