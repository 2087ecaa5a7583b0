"""Matchers and criteria."""
