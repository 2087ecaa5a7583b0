"""Typed settings, their loader and the shipped recipes. Free of torch, so that a mistake is reported at once."""
