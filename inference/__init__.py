"""Using a model outside training: the Python API, evaluation and its report, export, and the dry run of `check`."""
