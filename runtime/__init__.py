"""What any run needs, whatever its task."""
