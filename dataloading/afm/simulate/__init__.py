"""Simulating AFM stacks of molecules with the probe-particle model, for `unraster simulate`."""
