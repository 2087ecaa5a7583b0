"""The 2D formats that GDAL reads, through rasterio."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from unraster.array_types import Ints
from unraster.dataloading.io.rasters.base import IMAGE_FORMATS, MAX_RANDOM_ACCESS_VALUES, Pixels, Raster, require_bands
from unraster.errors import require_extra
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.coordinates.affine import Affine

_CACHE_BYTES = 160 << 20  # GDAL's default is a twentieth of the machine's memory


class GdalRaster(Raster):
    """A 2D image, with its georeference from the file or from a world file. Each direct subclass names a driver."""

    driver: ClassVar[str]
    selects_bands = True

    def __init__(self, path: Path, bands: Sequence[int], palette: bool) -> None:
        super().__init__(path)
        file = self.file
        require_bands(path, bands, file.count)
        roles = [role.name for role in file.colorinterp]
        self._bands = list(bands) or [band for band, role in enumerate(roles, 1) if role != "alpha"]
        self._has_nodata = any(flags[0].name != "all_valid" for flags in file.mask_flag_enums)
        self._lookup_table = None  # (C, stored values) uint8
        if palette and roles == ["palette"]:
            self._lookup_table = np.array([colour[:3] for colour in file.colormap(1).values()], np.uint8).T
        elif palette and (bits := int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))) < 8:
            self._lookup_table = np.linspace(0, 255, 2**bits).astype(np.uint8)[None]
        self.size = np.array([file.width, file.height])
        self.channels = len(self._bands if self._lookup_table is None else self._lookup_table)
        self.dtype = np.dtype(file.dtypes[0] if self._lookup_table is None else np.uint8)
        self.affine = self._read_affine(file)

    @classmethod
    def from_file(cls, path: Path, bands: Sequence[int], palette: bool) -> Raster:
        return cls(path, bands, palette)

    def open_file(self) -> Any:
        require_extra("maps", "rasterio")
        import rasterio

        rasterio.env.set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)
        # Any of our drivers, as a file's suffix may be wrong. But no other: some let a file name more files, or URLs.
        drivers = sorted(reader.driver for reader in GdalRaster.__subclasses__())
        with rasterio.Env(), warnings.catch_warnings(category=rasterio.errors.NotGeoreferencedWarning, action="ignore"):
            return rasterio.io.DatasetReader(self.path.absolute(), driver=drivers)

    def read_window(self, low: Ints, high: Ints) -> Pixels:
        rows_and_columns = tuple(zip(low[::-1].tolist(), high[::-1].tolist(), strict=True))
        values = self.file.read(self._bands, window=rows_and_columns)
        valid = self.file.read_masks(self._bands, window=rows_and_columns).any(0) if self._has_nodata else None
        return Pixels(values if self._lookup_table is None else self._lookup_table[:, values[0]], valid)

    def _read_affine(self, file: Any) -> Affine:
        if file.transform.is_identity:
            return Affine.identity(2)
        matrix = np.array(file.transform).reshape(3, 3)[:2]
        matrix[:, 2] += matrix[:, :2].sum(1) / 2  # GDAL counts from the first pixel's corner, and we from its centre
        projection_file = self.path.with_suffix(".prj")
        if not file.crs and not projection_file.is_file():
            return Affine.from_matrix(matrix, "unknown")
        crs = file.crs.to_wkt() if file.crs else projection_file.read_text(encoding="utf-8-sig")
        return Affine.from_georeference(matrix, geography.canonical_name(crs), self.size / 2)


@IMAGE_FORMATS.register(".png")
class _Png(GdalRaster):
    driver = "PNG"
    nodata_is_transparency = True


@IMAGE_FORMATS.register(".jpg")
@IMAGE_FORMATS.register(".jpeg")
class _Jpeg(GdalRaster):
    driver = "JPEG"
    is_lossy = True


@IMAGE_FORMATS.register(".jp2")
class _Jpeg2000(GdalRaster):
    driver = "JP2OpenJPEG"
    max_values = MAX_RANDOM_ACCESS_VALUES


@IMAGE_FORMATS.register(".gif")
class _Gif(GdalRaster):
    driver = "GIF"


@IMAGE_FORMATS.register(".bmp")
class _Bmp(GdalRaster):
    driver = "BMP"


@IMAGE_FORMATS.register(".ppm")
@IMAGE_FORMATS.register(".pgm")
class _Netpbm(GdalRaster):
    driver = "PNM"


class GeoTiffRaster(GdalRaster):
    """A GeoTIFF or a plain 2D TIFF. The reader in tiff.py has the suffixes, and passes such files on to this one."""

    driver = "GTiff"
    max_values = MAX_RANDOM_ACCESS_VALUES
