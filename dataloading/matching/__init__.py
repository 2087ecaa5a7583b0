"""Data for SAR-optical matching: aligned image pairs, patches cut from them, and a matcher's results."""
