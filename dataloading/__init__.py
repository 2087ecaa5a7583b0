"""Readers, sampling, augmentation and simulation."""
