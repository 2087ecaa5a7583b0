"""What any run needs, whatever its task: devices, seeds, files, ranks, optimizers and the run folder."""
