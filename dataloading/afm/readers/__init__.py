"""Readers of AFM stacks, one module for each file format."""
