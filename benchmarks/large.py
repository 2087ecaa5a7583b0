"""Time and peak memory of `unraster predict` as its input grows, up to a 20,000 x 20,000 raster and a 1024^3 volume.

    python benchmarks/large.py FOLDER --roads RUN --vessels RUN

The runs are those of `unraster demo roads` and `vessels`. Inputs repeat one generated image, mirrored so that its
curves go on, and so are as dense as the training data throughout. The largest take 2 GB of disk each.
"""

import argparse
import json
from pathlib import Path

import nibabel
import numpy as np
import rasterio
import tifffile
from timing import unraster

from unraster.dataloading.centerlines.synthetic.roads import random_aerial_view
from unraster.dataloading.centerlines.synthetic.vessels import VOXEL, random_vessel_volume


def mirrored(count: int, period: int) -> np.ndarray:
    return np.pad(np.arange(period), (0, max(0, count - period)), "symmetric")[:count]


def raster(path: Path, side: int) -> None:
    image = np.moveaxis(random_aerial_view(np.random.default_rng(7), 1000)[0].astype(np.uint8), -1, 0)
    steps = mirrored(side, 1000)
    placed = {"crs": "EPSG:32619", "transform": rasterio.Affine(1, 0, 3e5, 0, -1, 47e5), "tiled": True}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **placed) as file:
        for top in range(0, side, 1024):
            rows = steps[top : top + 1024]
            file.write(image[:, rows][..., steps], window=((top, top + len(rows)), (0, side)))


def volume(path: Path, side: int) -> None:
    steps = mirrored(side, 96)
    voxels = (1000 * random_vessel_volume(np.random.default_rng(7))[0]).astype(np.int16)[:, steps][..., steps][steps]
    if path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([VOXEL] * 3 + [1])), path)
    else:
        tifffile.imwrite(path, voxels, tile=(256, 256))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--roads", type=Path)
    parser.add_argument("--vessels", type=Path)
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 512, 1024], help="of the volumes")
    parser.add_argument("--suffixes", nargs="+", default=[".nii", ".tif"], help="of the volumes")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = [(arguments.roads, raster, side, ".tif", 2) for side in (5000, 10_000, 20_000)]
    cases += [(arguments.vessels, volume, side, suffix, 3) for suffix in arguments.suffixes for side in arguments.sides]
    print("| input | time | for a million pixels | peak memory | edges |\n|---|---|---|---|---|")
    for run, write, side, suffix, axes in cases:
        if run:
            write(path := arguments.folder / f"input{suffix}", side)
            done = unraster(
                "predict",
                run,
                path,
                "--out",
                out := arguments.folder / "graph.json",
                "--overwrite",
                threads=arguments.threads,
            )
            path.unlink()
            name, edges = " x ".join([str(side)] * axes) + f" {suffix}", len(json.loads(out.read_text())["edges"])
            times = f"{done.seconds:.0f} s | {1e9 * done.seconds / side**axes:.0f} ms"
            print(f"| {name} | {times} | {done.peak_mb:.0f} MB | {edges} |", flush=True)


if __name__ == "__main__":
    main()
