"""Fitting the simulation of a molecule to a measured scan, and ranking molecules by how well they fit."""
