"""Toy AFM files: each atom is a blob whose profile over the heights tells its element and depth."""

import h5py
import numpy as np

PIXEL = 0.25
SLICES = 6
RADII = {1: 0.32, 6: 0.77, 7: 0.75, 8: 0.73, 9: 0.71}


def chain(random, centre, elements):
    """Rows of x, y, z, charge and atomic number: a zigzag in which just the neighbours are bonded."""
    heading, place, rows = random.uniform(0, 2 * np.pi), np.zeros(2), []
    for n, number in enumerate(elements):
        if n:
            angle = heading + 0.5 * (-1) ** n
            place = place + 0.95 * (RADII[number] + RADII[elements[n - 1]]) * np.array([np.cos(angle), np.sin(angle)])
        rows.append([*place, -random.uniform(0, 0.2), 0, number])
    rows = np.array(rows)
    rows[:, :2] += centre - rows[:, :2].mean(0)
    rows[:, 2] -= rows[:, 2].max()
    return rows


def random_molecules(count, seed=0, size=32):
    """Each has a hydrogen at one end and a fluorine at the other."""
    random = np.random.default_rng(seed)
    middle = (size - 1) * PIXEL / 2
    return [
        chain(random, middle + random.uniform(-0.5, 0.5, 2), [1, *random.choice([6, 7, 8], random.integers(1, 4)), 9])
        for _ in range(count)
    ]


def render(rows, shape=(32, 32), spacing=(PIXEL, PIXEL), origin=(0, 0)):
    x, y = np.meshgrid(*(o + s * np.arange(n) for o, s, n in zip(origin, spacing, shape, strict=True)), indexing="ij")
    stack = np.zeros((*shape, SLICES), np.float32)
    for atom_x, atom_y, z, _, number in rows:
        if number in RADII:
            profile = np.full(SLICES, 0.4)
            profile[list(RADII).index(number)] = 1
            profile[-1] = 1 + z
            stack += np.exp(-((x - atom_x) ** 2 + (y - atom_y) ** 2) / (2 * 0.35**2))[..., None] * profile
    return stack


def write_stacks(path, molecules, shape=(32, 32), spacing=(PIXEL, PIXEL), origin=(0, 0), **replaced):
    """Datasets in `replaced` take the place of the made ones; None leaves one out."""
    xyz = np.zeros((len(molecules), max(map(len, molecules)) + 1, 5), np.float32)
    for padded, rows in zip(xyz, molecules, strict=True):
        padded[: len(rows)] = rows
    last = np.add(origin, np.multiply(spacing, np.subtract(shape, 1)))
    datasets = {
        "x": np.stack([render(rows, shape, spacing, origin) for rows in molecules])[:, None],
        "xyz": xyz,
        "sw": np.tile(np.float32([[*origin, 7], [*last, 6.5]]), (len(molecules), 1, 1)),
    } | replaced
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            if values is not None:
                file[name] = values
    return path
