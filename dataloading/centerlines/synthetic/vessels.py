"""Volumes of branching vessels, with noise, bright specks and gaps where a vessel does not show."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats
from unraster.dataloading.centerlines.synthetic.drawing import draw_tubes, smooth_noise
from unraster.errors import require_extra
from unraster.graphs.formats import swc
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms

VOXEL = 0.5  # mm
_NODE_SPACING = 2.0  # voxels
_MIN_RADIUS = 0.8  # voxels
_CLEARANCE = 2.5  # voxels between the walls of two vessels
_MIN_BRANCH_NODES = 4
_GAP_PROBABILITY = 0.025  # that a gap of three nodes is centred on a node
_VOXELS_PER_SPECK = 12_000


def random_vessel_tree(random: np.random.Generator, side: int) -> Graph:
    """Grow a tree in a cube of `side` voxels, with radii that follow Murray's law.

    A branch forks, unless it has reached the cube's side or would touch another branch.
    """
    root = random.uniform(0.3, 0.7, 3) * side
    root[random.integers(3)] = random.choice([1, side - 2])
    points: list[Floats] = [root]
    radii = [random.uniform(2.6, 3.4)]
    edges = []
    buds = [(0, _unit_vector(side / 2 - root), radii[0])]  # the node, direction and radius of each branch to grow
    while buds:
        parent, direction, radius = buds.pop(0)
        tree_points = np.array(points)
        near_fork = norms(tree_points - points[parent]) < 4 * radii[parent] + 4
        bend = random.normal(0, 0.08, 3)
        length = int(random.uniform(5, 9) + 2.5 * radius)
        tip = points[parent]
        branch: list[Floats] = []
        while len(branch) < length:
            bend = 0.7 * bend + random.normal(0, 0.08, 3)
            pull_to_centre = 0.06 * (side / 2 - tip) / side
            direction = _unit_vector(direction + bend + pull_to_centre)
            tip = tip + _NODE_SPACING * direction
            touching = norms(tree_points - tip) < np.array(radii) + radius + _CLEARANCE
            if len(branch) < 3 + 1.5 * radii[parent]:  # a young branch still overlaps its own fork
                touching &= ~near_fork
            if touching.any() or not ((tip > 0) & (tip < side - 1)).all():
                break
            branch.append(tip)
        if len(branch) == length and radius > 1.1 * _MIN_RADIUS:
            share = random.uniform(0.25, 0.75)
            sideways = _unit_vector(np.cross(direction, random.normal(size=3)))
            for flow, sign in ((share, 1), (1 - share, -1)):
                onward = _unit_vector(direction + sign * (1.5 - 1.4 * flow) * sideways)
                buds.append((len(points) + length - 1, onward, max(radius * flow ** (1 / 3), _MIN_RADIUS)))
        if len(branch) >= _MIN_BRANCH_NODES:
            edges += list(pairwise([parent, *range(len(points), len(points) + len(branch))]))
            points += branch
            radii += [radius] * len(branch)
    return Graph.from_edges(points, edges, radii=np.array(radii))


def random_vessel_volume(random: np.random.Generator, side: int = 96) -> tuple[Floats, Graph]:
    """Draw a volume (z, y, x) and its tree in voxels. Thin vessels are dim, and a twelfth of the length is in gaps."""
    tree = random_vessel_tree(random, side)
    while len(tree.edges) < 3 * side:
        tree = random_vessel_tree(random, side)
    assert tree.radii is not None
    shape, node_count = (side,) * 3, len(tree.positions)
    gap_centres = random.random(node_count) < _GAP_PROBABILITY
    in_gap = ndimage.binary_dilation(gap_centres, np.ones(3, bool)) & (tree.degrees == 2)
    brightness = (0.5 + 0.2 * tree.radii).clip(max=1) * np.where(in_gap, random.uniform(0, 0.15, node_count), 1)
    specks = np.zeros(shape, np.float32)
    specks[*random.integers(side, size=(3, side**3 // _VOXELS_PER_SPECK))] = 40
    image = draw_tubes(tree, shape, brightness) + ndimage.gaussian_filter(specks, 1.5)
    bias_field = np.exp(0.15 * smooth_noise(random, shape, 16))
    background = 0.06 * smooth_noise(random, shape, 4)
    noise = 0.25 * random.standard_normal(shape, np.float32)
    return ndimage.gaussian_filter(image, 0.6) * bias_field + background + noise, tree


def write_vessels(folder: Path, count: int, seed: int, side: int = 96) -> None:
    """Write `count` NIfTI volumes to `folder`/images, and their trees as SWC to `folder`/graphs, both in mm."""
    require_extra("volumes", "nibabel")
    import nibabel

    for name in ("images", "graphs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, tree = random_vessel_volume(np.random.default_rng([seed, number]), side)
        volume = nibabel.Nifti1Image((1000 * image.T).astype(np.int16), np.diag([VOXEL] * 3 + [1]))
        nibabel.save(volume, folder / "images" / f"tree_{number:02}.nii")
        in_mm = tree.map_points(lambda points: points * VOXEL, VOXEL).round_points(3).with_attributes(unit="mm")
        (folder / "graphs" / f"tree_{number:02}.swc").write_text(swc.to_swc(in_mm))


def _unit_vector(vector: Floats) -> Floats:
    return vector / norms(vector)
