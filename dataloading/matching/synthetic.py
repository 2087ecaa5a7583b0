"""Fields as a radar and a camera would see them: with the same borders, but with unrelated brightness."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats
from unraster.errors import require_extra
from unraster.graphs.kdtree import KDTree

SIDE = 320


def landscape(random: np.random.Generator, side: int = SIDE) -> tuple[Floats, Floats]:
    """(1, side, side) of radar intensity with speckle, and (3, side, side) of colour. One corner is a blank lake."""
    places = np.indices((side, side)).transpose(1, 2, 0)
    seeds = random.uniform(0, side, (side**2 // 450, 2))
    fields = KDTree(seeds).query(places, p=1)[1]
    fields[np.linalg.norm(places - side * random.integers(0, 2, 2), axis=-1) < 0.27 * side] = 0
    colours = random.uniform(50, 200, (len(seeds), 1)) + random.normal(0, 18, (len(seeds), 3))
    optical = ndimage.gaussian_filter(colours[fields], (0.7, 0.7, 0)) + random.normal(0, 6, (side, side, 3))
    backscatter = ndimage.gaussian_filter(10 ** random.normal(-1, 0.3, len(seeds))[fields], 0.7)
    return (backscatter * random.gamma(4, 1 / 4, (side, side)))[None], np.moveaxis(optical, -1, 0).clip(0, 255)


def write_geotiff(
    path: Path, values: Floats, corner: tuple[float, float], step: float = 10, crs: str = "EPSG:32632"
) -> None:
    require_extra("maps", "rasterio")
    import rasterio

    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    transform = rasterio.Affine(step, 0, corner[0], 0, -step, corner[1])
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, values.dtype, tiled=True) as file:
        file.write(values)


def write_pairs(folder: Path, count: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    for number in range(count):
        (sar, optical), corner = landscape(random), (500_000 + 10 * SIDE * number, 5_300_000 + 10 * SIDE * seed)
        write_geotiff(folder / "sar" / f"{number}.tif", sar.astype(np.float32), corner)
        write_geotiff(folder / "optical" / f"{number}.tif", optical.astype(np.uint8), corner)
