"""Data of the job `matching`: SAR-optical matching."""
