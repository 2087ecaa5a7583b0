"""Data of the job `grasps`: grasp generation."""
