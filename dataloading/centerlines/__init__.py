"""Data of the job `centerlines`: roads and vessels."""
