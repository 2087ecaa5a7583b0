"""Grasp data: objects with their grasps, the robot hand from URDF or MJCF, and synthetic solids for the demo."""
