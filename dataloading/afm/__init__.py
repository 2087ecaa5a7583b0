"""AFM stacks and their atoms: reading, checking, resampling, augmenting and simulating them.

A file is opened by `readers`, brought to a model's pixels and heights by `scans`, labelled by `labels`, and batched by
`dataset`.
"""
