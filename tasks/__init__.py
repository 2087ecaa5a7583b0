"""The Task contract, and one short file for each job."""
