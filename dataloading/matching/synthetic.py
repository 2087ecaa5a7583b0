"""Generated fields as a radar and a camera would see them: with the same borders, but with unrelated brightness."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats
from unraster.errors import require_extra
from unraster.graphs.kdtree import KDTree

_SIDE = 320  # pixels
_PIXEL_SIZE = 10  # metres
_FIELD_AREA = 450  # pixels, on average
_LAKE_RADIUS = 0.27  # as a share of the side
_BLUR = 0.7  # pixels
_LOOKS = 4  # of the radar; the more it averages, the weaker is its speckle


def generate_landscape(random: np.random.Generator, side: int = _SIDE) -> tuple[Floats, Floats]:
    """Return (1, side, side) radar intensities and (3, side, side) colours up to 255. One corner is a blank lake."""
    pixels = np.indices((side, side)).transpose(1, 2, 0)
    count = side**2 // _FIELD_AREA
    field_of_pixel = KDTree(random.uniform(0, side, (count, 2))).query(pixels, p=1)[1]
    lake_corner = side * random.integers(0, 2, 2)
    field_of_pixel[np.linalg.norm(pixels - lake_corner, axis=-1) < _LAKE_RADIUS * side] = 0

    brightness = random.uniform(50, 200, (count, 1))
    tint = random.normal(0, 18, (count, 3))
    noise = random.normal(0, 6, (side, side, 3))
    optical = ndimage.gaussian_filter((brightness + tint)[field_of_pixel], (_BLUR, _BLUR, 0)) + noise

    backscatter = 10 ** random.normal(-1, 0.3, count)
    speckle = random.gamma(_LOOKS, 1 / _LOOKS, (side, side))
    sar = ndimage.gaussian_filter(backscatter[field_of_pixel], _BLUR) * speckle
    return sar[None], np.moveaxis(optical, -1, 0).clip(0, 255)


def write_geotiff(
    path: Path, values: Floats, corner: tuple[float, float], pixel_size: float = _PIXEL_SIZE, crs: str = "EPSG:32632"
) -> None:
    """Write (C, H, W) values as a north-up GeoTIFF whose top left is at `corner`, in the units of `crs`."""
    require_extra("maps", "rasterio")
    import rasterio

    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    transform = rasterio.Affine(pixel_size, 0, corner[0], 0, -pixel_size, corner[1])
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, values.dtype, tiled=True) as file:
        file.write(values)


def write_pairs(folder: Path, count: int, seed: int) -> None:
    """Write `count` aligned pairs into sar/ and optical/. No two pairs, of any seeds, cover the same ground."""
    random = np.random.default_rng(seed)
    for number in range(count):
        sar, optical = generate_landscape(random)
        corner = (500_000 + _PIXEL_SIZE * _SIDE * number, 5_300_000 + _PIXEL_SIZE * _SIDE * seed)
        write_geotiff(folder / "sar" / f"{number}.tif", sar.astype(np.float32), corner)
        write_geotiff(folder / "optical" / f"{number}.tif", optical.astype(np.uint8), corner)
