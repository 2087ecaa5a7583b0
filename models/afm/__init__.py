"""Models of the job `afm`: AFM stacks into molecules."""
