"""Commands of the job `afm`: AFM stacks into molecules."""
