"""Readers of images, masks and folder layouts that several jobs share."""
