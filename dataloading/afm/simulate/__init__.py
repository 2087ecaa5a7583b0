"""Simulation of AFM stacks from molecules."""
