"""Starting the ranks of a run, communication between them, and stopping them together."""
