"""Graphs, masks and image files whose right answer is known."""

import json

import nibabel
import numpy as np
import rasterio
from hypothesis import strategies as st
from PIL import Image

from unraster.dataloading.centerlines.synthetic.drawing import draw_tubes
from unraster.dataloading.centerlines.synthetic.roads import random_street_map
from unraster.graphs.formats import read_graph
from unraster.graphs.graph import Graph
from unraster.graphs.topology import contract_chains
from unraster.graphs.writing import write_graphs
from unraster.metrics.apls import apls
from unraster.metrics.shortest_paths import CurveNetwork

UTM = "EPSG:32611"
MAP_CORNER = (500_000, 4_000_000)
seeds = st.integers(0, 2**31)
TEE = Graph.from_edges([[10, 20], [50, 20], [85, 20], [50, 55]], [[0, 1], [1, 2], [1, 3]], radii=np.full(4, 3.0))
SMALL = {"model.widths": "[24, 32]", "data.patch_size": 64, "data.batch_size": 6, "train.precision": "fp32"}


def streets(seed, side=400):
    return contract_chains(random_street_map(np.random.default_rng(seed), side))


def shuffle_graph(graph, seed=0):
    random = np.random.default_rng(seed)
    reverse = (random.random(len(graph.edges)) < 0.5) & (not graph.directed)
    return graph.take(random.permutation(len(graph.positions)), random.permutation(len(graph.edges)), reverse)


def apls_score(graph, truth, snap=5.0):
    return apls(CurveNetwork.from_graph(graph), CurveNetwork.from_graph(truth), snap, 10 * snap).total


def length(graph):
    return graph.polylines.lengths.sum()


def draw_image(graph, shape, seed=0):
    """Bright curves in noise, in 8 bits."""
    noise = np.random.default_rng(seed).normal(0, 8, shape)
    return (60 + 130 * draw_tubes(graph, shape) + noise).clip(0, 255).astype(np.uint8)


def draw_mask(graph, shape):
    return (draw_tubes(graph, shape) > 0.5).astype(np.uint8)


def save(path, content):
    """A graph, JSON, or an array ([z,] y, x), in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Graph):
        write_graphs([content], path)
    elif not isinstance(content, np.ndarray):
        path.write_text(json.dumps(content))
    elif ".nii" in path.name:
        save_nifti(path, content, np.eye(4))
    else:
        Image.fromarray(content).save(path)
    return path


def save_nifti(path, voxels, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels.T, affine), path)
    return path


def save_geotiff(path, pixels, size=1.0, crs=UTM, corner=MAP_CORNER, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = pixels.reshape(-1, *pixels.shape[-2:])
    count, height, width = bands.shape
    georeference = {"crs": crs, "transform": rasterio.Affine(size, 0, corner[0], 0, -size, corner[1])}
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **georeference | options) as file:
        file.write(bands)
    return path


def to_map_coordinates(graph, size=1.0):
    """Where `save_geotiff` puts these pixels."""
    graph = graph.map_points(lambda points: (points + 0.5) * (size, -size) + MAP_CORNER, size)
    return graph.with_attributes(crs=UTM, unit="m")


def train_flags(recipe, data, save_path, **settings):
    values = (SMALL if recipe != "scenes" else {}) | {"data.data_path": data, "train.save_path": save_path}
    values |= {key.replace("__", "."): value for key, value in settings.items()}
    overrides = [str(word) for pair in values.items() for word in pair]
    return ["--config", recipe, "--device", "cpu", "--override", *overrides]


def convert_and_read(cli, source, out, *more):
    cli("convert", source, "--out", out, *more)
    return read_graph(out)
