"""Models of the job `grasps`: grasp generation."""
