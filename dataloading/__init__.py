"""Data: the sampling, splits and loaders that all tasks share, file readers in `io`, and a package for each job."""
