"""Train on a mask drawn from the map of Chicago, and trace one drawn from that of Athens.

    python benchmarks/maps.py FOLDER MAPS --steps 2000

MAPS holds {chicago,athens_small}_{vertices,edges}_osm.txt from mapconstruction.org. Roads are drawn 7 m wide, at 1 m a
pixel. Validation is a region of Chicago, so nothing is chosen on Athens.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import rasterio
from timing import unraster

from unraster.dataloading.centerlines.synthetic.drawing import draw_tubes
from unraster.graphs.formats import geojson
from unraster.graphs.graph import Graph

CITIES = {"chicago": "EPSG:32616", "athens_small": "EPSG:2100"}


def draw(maps: Path, city: str, folder: Path) -> tuple[Path, Path]:
    nodes, edges = (np.loadtxt(maps / f"{city}_{part}_osm.txt", delimiter=",") for part in ("vertices", "edges"))
    nodes = nodes[nodes[:, 0].argsort()]
    ends = np.unique(np.sort(np.searchsorted(nodes[:, 0], edges[:, 1:3]), 1), axis=0)
    graph = Graph.from_edges(
        nodes[:, 1:], ends[ends[:, 0] != ends[:, 1]], radii=np.full(len(nodes), 3.5)
    ).with_attributes(crs=CITIES[city])
    west, north = graph.positions[:, 0].min() - 20, graph.positions[:, 1].max() + 20
    width, height = (np.ptp(graph.positions, axis=0) + 40).astype(int)
    mask = draw_tubes(graph.map_points(lambda points: (points - (west, north)) * (1, -1) - 0.5), (height, width)) > 0.5
    image, labels = folder / f"{city}.tif", folder / f"{city}.geojson"
    placed = {
        "crs": CITIES[city],
        "transform": rasterio.Affine(1, 0, west, 0, -1, north),
        "tiled": True,
        "compress": "deflate",
    }
    with rasterio.open(image, "w", "GTiff", width, height, 1, dtype="uint8", **placed) as file:
        file.write(255 * mask.astype(np.uint8), 1)
    labels.write_text(geojson.to_text(graph))
    return image, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("maps", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(parents=True)
    (chicago, labels), (athens, truth) = (draw(arguments.maps, city, folder) for city in CITIES)
    settings = (
        "data.data_path",
        chicago,
        "data.label_path",
        labels,
        "data.max_val_samples",
        4,
        "train.val_interval",
        1000,
    )
    trained = unraster(
        "train",
        "--config",
        "roads",
        "--override",
        *settings,
        "train.max_steps",
        arguments.steps,
        "train.save_path",
        folder,
    )
    print(f"Training took {trained.seconds:.0f} s.")
    for command, words in (("predict", (folder / "runs/roads_0", athens)), ("convert", (athens,))):
        unraster(command, *words, "--out", out := folder / f"{command}.geojson")
        print(command, json.loads(unraster("score", out, truth, "--metrics", "topo", "apls", "--json").out))


if __name__ == "__main__":
    main()
