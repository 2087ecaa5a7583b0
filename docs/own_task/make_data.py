"""Writes train.txt and val.txt: x, y and x times y."""

import numpy as np

for seed, (name, rows) in enumerate({"train.txt": 1000, "val.txt": 200}.items()):
    points = np.random.default_rng(seed).uniform(-2, 2, (rows, 2))
    np.savetxt(name, np.c_[points, points.prod(1)], "%.4f")
