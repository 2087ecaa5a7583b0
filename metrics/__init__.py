"""Scores of graphs as plain functions, and the Ignite metrics of each job."""
