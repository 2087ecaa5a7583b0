"""Scores as plain functions, and thin Ignite metrics around them."""
