"""Volumes of branching vessels, with noise, bright specks and gaps where a vessel does not show."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats
from unraster.dataloading.centerlines.synthetic.drawing import field, tubes
from unraster.errors import require_extra
from unraster.graphs.formats import swc
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms

VOXEL = 0.5  # mm
_STEP, _THINNEST, _CLEARANCE = 2.0, 0.8, 2.5  # voxels


def vessel_tree(random: np.random.Generator, side: int) -> Graph:
    """In voxels. Radii follow Murray's law. A branch ends at the volume's side, or before it would touch another."""
    start = random.uniform(0.3, 0.7, 3) * side
    start[random.integers(3)] = random.choice([1, side - 2])
    points, radii, edges = list[Floats]([start]), [random.uniform(2.6, 3.4)], []
    growing = [(0, _unit(side / 2 - start), radii[0])]
    while growing:
        node, direction, radius = growing.pop(0)
        bend, grown = random.normal(0, 0.08, 3), list[Floats]()
        for _ in range(int(random.uniform(5, 9) + 2.5 * radius)):
            bend = 0.7 * bend + random.normal(0, 0.08, 3)
            direction = _unit(direction + bend + 0.06 * (side / 2 - (grown or [points[node]])[-1]) / side)
            point = (grown or [points[node]])[-1] + _STEP * direction
            touching = norms(np.array(points) - point) < np.array(radii) + radius + _CLEARANCE
            own_fork = (norms(np.array(points) - points[node]) < 4 * radii[node] + 4) & (
                len(grown) < 3 + 1.5 * radii[node]
            )
            if (touching & ~own_fork).any() or not ((point > 0) & (point < side - 1)).all():
                break
            grown.append(point)
        else:
            if radius > 1.1 * _THINNEST:
                share, sideways = random.uniform(0.25, 0.75), _unit(np.cross(direction, random.normal(size=3)))
                for flow, sign in ((share, 1), (1 - share, -1)):
                    onward = _unit(direction + sign * (1.5 - 1.4 * flow) * sideways)
                    growing.append((len(points) + len(grown) - 1, onward, max(radius * flow ** (1 / 3), _THINNEST)))
        if len(grown) >= 4:
            for point in grown:
                edges.append((node, node := len(points)))
                points.append(point)
                radii.append(radius)
    return Graph.plain(points, edges, radii=np.array(radii))


def vessel_volume(random: np.random.Generator, side: int = 96) -> tuple[Floats, Graph]:
    """An image (z, y, x) and its tree. Thin vessels are dim, and about one voxel of length in twelve is in a gap."""
    while len((tree := vessel_tree(random, side)).edges) < 3 * side:
        pass
    assert tree.radii is not None
    shape, count = (side,) * 3, len(tree.positions)
    gaps = ndimage.binary_dilation(random.random(count) < 0.025, np.ones(3, bool)) & (tree.degrees == 2)
    brightness = (0.5 + 0.2 * tree.radii).clip(max=1) * np.where(gaps, random.uniform(0, 0.15, count), 1)
    specks = np.zeros(shape, np.float32)
    specks[*random.integers(side, size=(3, side**3 // 12_000))] = 40
    image = tubes(tree, shape, brightness) + ndimage.gaussian_filter(specks, 1.5)
    image = ndimage.gaussian_filter(image, 0.6) * np.exp(0.15 * field(random, shape, 16)) + 0.06 * field(
        random, shape, 4
    )
    return image + 0.25 * random.standard_normal(shape, np.float32), tree


def write_vessels(folder: Path, count: int, seed: int, side: int = 96) -> None:
    """images/ holds NIfTI volumes, and graphs/ their trees as SWC, both in mm."""
    require_extra("volumes", "nibabel")
    import nibabel

    for name in ("images", "graphs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, tree = vessel_volume(np.random.default_rng([seed, number]), side)
        volume = nibabel.Nifti1Image((1000 * image.T).astype(np.int16), np.diag([VOXEL] * 3 + [1]))
        nibabel.save(volume, folder / "images" / f"tree_{number:02}.nii")
        in_mm = tree.mapped(lambda points: points * VOXEL, VOXEL).rounded(3).described(unit="mm")
        (folder / "graphs" / f"tree_{number:02}.swc").write_text(swc.text(in_mm))


def _unit(vector: Floats) -> Floats:
    return vector / norms(vector)
