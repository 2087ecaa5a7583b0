"""Config keys of the job `afm`: AFM stacks into molecules."""
