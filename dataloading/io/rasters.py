"""Images and volumes on disk, read a window at a time so that their size does not matter.

Sizes and corners are (x, y[, z]); arrays are indexed (channel, [z,] y, x).
"""

import functools
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Ints, Mask
from unraster.errors import OUT_OF_MEMORY, InputError, format_list, require_extra
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.coordinates.affine import METRES, Affine

_GDAL_DRIVERS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "GTiff", ".tiff": "GTiff"}
_GDAL_DRIVERS |= {".gif": "GIF", ".bmp": "BMP", ".ppm": "PNM", ".pgm": "PNM", ".jp2": "JP2OpenJPEG"}
SUFFIXES = (*_GDAL_DRIVERS, ".nii", ".nii.gz")
MOST_VALUES, MOST_SEQUENTIAL_VALUES = 2**37, 2**33  # pixels times bands
_GDAL_CACHE = 160 << 20  # bytes. Its own default is a twentieth of the machine's memory
_UNITS = {
    "meter": "m",
    "micron": "um",
    "microns": "um",
    "µm": "um",
    "μm": "um",
    "\\u00B5m": "um",
    **{unit: unit for unit in METRES},
}


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def files_in(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    return sorted(file for file in folder.iterdir() if suffix_of(file) in suffixes and not file.name.startswith("."))


def window(low: Ints, high: Ints) -> tuple[slice, ...]:
    """The array index of a box."""
    return tuple(map(slice, low[::-1].tolist(), high[::-1].tolist(), strict=True))


class Pixels(NamedTuple):
    values: NDArray[Any]  # (C, *size)
    known: Mask | None  # (*size); False at nodata, and None where there is none


class Raster(ABC):
    """Holds no open file, so it may go to other processes."""

    size: Ints
    channels: int
    dtype: np.dtype[Any]
    affine: Affine

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def axes(self) -> int:
        return len(self.size)

    def read(self, low: Ints | None = None, high: Ints | None = None) -> Pixels:
        """The arrays are not to be written to."""
        with _reading(self.path):
            if low is None or high is None or (high - low == self.size).all():
                values, known = _whole(self)
            else:
                values, known = self._read(low, high)
        if values.dtype.kind == "f":
            finite = np.isfinite(values).all(0)
            known = finite if known is None else known & finite
        return Pixels(values, None if known is None or known.all() else known)

    @abstractmethod
    def _read(self, low: Ints, high: Ints) -> Pixels: ...

    @abstractmethod
    def _open(self) -> Any: ...

    @property
    def _file(self) -> Any:
        return _open_files(self, os.getpid())


@functools.lru_cache(maxsize=4)
def _open_files(raster: Raster, process: int) -> Any:
    return raster._open()


@functools.lru_cache(maxsize=1)
def _whole(raster: Raster) -> Pixels:
    """A small image is read twice in a row: for its levels, and to be traced."""
    return raster._read(0 * raster.size, raster.size)


def close_files() -> None:
    """Give up the files that were read last, and what is held of them."""
    _open_files.cache_clear()
    _whole.cache_clear()


def open_image(paths: Sequence[Path], bands: Sequence[int] = ()) -> Raster:
    """Several paths hold a channel each."""
    return open_raster(paths[0], bands) if len(paths) == 1 else _Stacked([open_raster(path) for path in paths], bands)


def open_raster(path: Path, bands: Sequence[int] = (), *, palette: bool = True) -> Raster:
    """`bands` count from 1. Without `palette`, a colour map is not applied."""
    suffix = suffix_of(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not an image that can be read. Save it as one of {', '.join(SUFFIXES)}.")
    with _reading(path):
        raster: Raster
        if suffix.startswith(".nii"):
            raster = _Nifti(path)
        elif _GDAL_DRIVERS[suffix] == "GTiff" and _is_stack(path):
            raster = _TiffStack(path)
        else:
            raster, bands = _Gdal(path, bands, palette), ()
    # Of the formats that can only be decoded from their start, huge ones are not made.
    most = MOST_VALUES if suffix in (".tif", ".tiff", ".nii", ".jp2") else MOST_SEQUENTIAL_VALUES
    if math.prod([raster.channels, *raster.size.tolist()]) > most:
        raise InputError(
            f"{path} declares {' x '.join(map(str, raster.size))} pixels in {raster.channels} band(s), and a "
            f"{suffix} file may have {most:,} values. Check that it is whole, and cut it into tiles."
        )
    return _Stacked([raster], bands) if bands else raster


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} {OUT_OF_MEMORY}") from None
    except geography.GeographyError as error:
        raise InputError(f"{path}: {error}.") from None
    except Exception as error:  # each decoder has errors of its own
        raise InputError(f"{path} cannot be read ({error.__cause__ or error}). Check that it is whole.") from None


def _require_bands(path: Path, bands: Sequence[int], count: int) -> None:
    if max(bands, default=0) > count:
        raise InputError(f"{path} has {count} band(s), but data.bands asks for {format_list(bands)}.")


class _Gdal(Raster):
    """Any flat image, with its georeference from the file or from a world file beside it."""

    def __init__(self, path: Path, bands: Sequence[int], palette: bool) -> None:
        super().__init__(path)
        file = self._file
        _require_bands(path, bands, file.count)
        kinds = [kind.name for kind in file.colorinterp]
        self._bands = list(bands) or [band for band, kind in enumerate(kinds, 1) if kind != "alpha"]
        self._masked = any(flags[0].name != "all_valid" for flags in file.mask_flag_enums)
        self._colours = None
        if palette and kinds == ["palette"]:
            self._colours = np.array([colour[:3] for colour in file.colormap(1).values()], np.uint8).T
        elif (bits := int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))) < 8 and palette:
            self._colours = np.linspace(0, 255, 2**bits).astype(np.uint8)[None]
        self.size = np.array([file.width, file.height])
        self.channels = len(self._bands if self._colours is None else self._colours)
        self.dtype = np.dtype(file.dtypes[0]) if self._colours is None else self._colours.dtype
        affine = np.array(file.transform).reshape(3, 3)[:2]
        affine[:, 2] += affine[:, :2].sum(1) / 2  # GDAL counts from the first pixel's corner
        if file.transform.is_identity:
            self.affine = Affine.of_pixels(2)
        elif file.crs or path.with_suffix(".prj").is_file():
            crs = file.crs.to_wkt() if file.crs else path.with_suffix(".prj").read_text(encoding="utf-8-sig")
            self.affine = Affine.on_earth(affine, geography.name(crs), self.size / 2)
        else:  # coordinates, but nothing to say what they measure
            self.affine = Affine.of_affine(affine, "unknown")

    def _open(self) -> Any:
        require_extra("maps", "rasterio")
        import rasterio

        rasterio.env.set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE)
        with rasterio.Env(), warnings.catch_warnings(category=rasterio.errors.NotGeoreferencedWarning, action="ignore"):
            # Only these drivers: others can be told by a file to open further files, or addresses.
            return rasterio.io.DatasetReader(self.path.absolute(), driver=sorted(set(_GDAL_DRIVERS.values())))

    def _read(self, low: Ints, high: Ints) -> Pixels:
        file, box = self._file, tuple(zip(low[::-1].tolist(), high[::-1].tolist(), strict=True))
        values = file.read(self._bands, window=box)
        known = file.read_masks(self._bands, window=box).any(0) if self._masked else None
        return Pixels(values if self._colours is None else self._colours[:, values[0]], known)


class _Nifti(Raster):
    """x, y and z are the file's i, j and k. A fourth axis holds channels."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        image = self._image()
        if image.get_data_dtype().kind not in "uif":
            raise InputError(
                f"{path} holds colours or complex numbers. Save plain numbers, with channels on a fourth axis."
            )
        axes = 3 if image.ndim > 2 and image.shape[2] > 1 else 2
        self.size, self.channels = np.array(image.shape[:axes]), int(np.prod(image.shape[axes:]))
        self.dtype = image.get_data_dtype() if image.dataobj.slope == 1 else np.dtype(np.float32)
        unit = _UNITS.get(image.header.get_xyzt_units()[0], "mm")
        self.affine = Affine.of_affine(image.affine[:axes, [*range(axes), 3]], unit)
        if not abs(np.linalg.det(self.affine.affine[:, :-1])) > 0:
            raise InputError(f"{path}: its affine gives voxels no volume. Set its sform or pixdim.")

    def _image(self) -> Any:
        require_extra("volumes", "nibabel")
        import nibabel

        return nibabel.load(self.path, mmap=False)  # mapped pages would count as this process's memory

    def _open(self) -> Any:
        """A compressed file cannot be entered in the middle, so it is unpacked once."""
        stored = self._image().dataobj
        return np.asarray(stored) if self.path.suffix.lower() == ".gz" else stored

    def _read(self, low: Ints, high: Ints) -> Pixels:
        values = self._file[window(low, high)[::-1]]
        return Pixels(values.T.reshape(self.channels, *(high - low)[::-1]), None)


def _tiff(path: Path) -> Any:
    require_extra("maps", "tifffile")
    import tifffile

    file = tifffile.TiffFile(path)
    if file.is_shaped and len(file.series) > 1:  # a stack that was written a slice at a time
        file.close()
        return tifffile.TiffFile(path, is_shaped=False)
    return file


def _is_stack(path: Path) -> bool:

    with _tiff(path) as file:
        series = file.series[0]
        paged = any(name not in "YXS" and size > 1 for name, size in zip(series.axes, series.shape, strict=True))
        return not file.is_geotiff and (paged or file.is_imagej or file.is_ome)


class _TiffStack(Raster):
    """Pages or volumetric tiles, with the voxel size that ImageJ or OME records."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _tiff(path) as file:
            series = file.series[0]
            self._names, shape, self.dtype = series.axes, series.shape, series.dtype
            depth = [axis for axis, name in enumerate(self._names) if name not in "CSYX" and shape[axis] > 1]
            if len(depth) > 1 or (len(file.series) > 1 and not file.is_ome):
                raise InputError(f"{path} holds several volumes (axes {self._names}). Save each in a file of its own.")
            self._order = [self._names.index("X"), self._names.index("Y"), *depth]  # of the file's axes
            self.size = np.array(shape)[self._order]
            self.channels = math.prod(shape) // math.prod(self.size.tolist())
            self.affine = self._placement(file)

    def _placement(self, file: Any) -> Affine:
        steps, units = np.ones(3), list[str]()
        if file.is_ome:
            from xml.etree import ElementTree

            pixels = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")[0]
            if "PhysicalSizeX" in pixels.attrib:
                steps = np.array([float(pixels.get(f"PhysicalSize{axis}", 1)) for axis in "XYZ"])
                units = [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"]
        elif described := file.imagej_metadata:
            steps = np.array([*(1 / np.array(file.pages.first.resolution)), described.get("spacing", 1.0)])
            units = [described.get(key, described.get("unit")) for key in ("unit", "yunit", "zunit")]
        steps, known = steps[: self.axes], [_UNITS[unit] for unit in units[: self.axes] if unit in _UNITS]
        if len(known) == self.axes:
            return Affine.of_steps(steps * [METRES[unit] / METRES[known[0]] for unit in known], known[0])
        return Affine.of_pixels(self.axes) if np.ptp(steps) == 0 else Affine.of_steps(steps, "unknown")

    def _open(self) -> Any:
        require_extra("volumes", "zarr", "imagecodecs")
        import zarr

        return {"array": zarr.open(_tiff(self.path).aszarr(level=0), mode="r")}

    def _read(self, low: Ints, high: Ints) -> Pixels:
        """Whole chunks are decoded anyway. They are kept for the next window, which matters where a page is one."""
        file, order = self._file, self._order
        if not ("values" in file and (file["low"] <= low).all() and (high <= file["high"]).all()):
            file.pop("values", None)
            chunk = np.array(file["array"].chunks)[order]
            start, end = low // chunk * chunk, np.minimum(-(-high // chunk) * chunk, self.size)
            cuts = dict(zip(order[::-1], window(start, end), strict=True))
            values = file["array"][tuple(cuts.get(axis, slice(None)) for axis in range(len(self._names)))]
            values = np.moveaxis(values, order[::-1], range(-self.axes, 0))
            file.update(low=start, high=end, values=values.reshape(-1, *values.shape[-self.axes :]))
        return Pixels(file["values"][:, *window(low - file["low"], high - file["low"])].copy(), None)


class ArrayRaster(Raster):
    """Of an array ([z,] y, x), with any channels last."""

    def __init__(self, values: NDArray[Any], axes: int) -> None:
        super().__init__(Path("array"))
        if values.ndim not in (axes, axes + 1) or not values.size or values.dtype.kind not in "buif":
            raise InputError(
                f"The array is {values.dtype} of {values.shape}. Give ({'z, ' * (axes - 2)}y, x[, channels])."
            )
        self._values = np.moveaxis(values, -1, 0) if values.ndim > axes else values[None]
        self.size, self.channels, self.dtype = np.array(self._values.shape[:0:-1]), len(self._values), values.dtype
        self.affine = Affine.of_pixels(axes)

    def _open(self) -> Any:
        return self._values

    def _read(self, low: Ints, high: Ints) -> Pixels:
        return Pixels(self._values[:, *window(low, high)], None)


class _Stacked(Raster):
    """Some of the channels of several rasters."""

    def __init__(self, parts: Sequence[Raster], bands: Sequence[int]) -> None:
        super().__init__(parts[0].path)
        if other := next((part for part in parts if not np.array_equal(part.size, parts[0].size)), None):
            raise InputError(f"{other.path} is another channel of {self.path}, but differs in size. Resample it.")
        count = sum(part.channels for part in parts)
        _require_bands(self.path, bands, count)
        self._parts, self._chosen = parts, [band - 1 for band in bands] or list(range(count))
        self.size, self.channels, self.affine = parts[0].size, len(self._chosen), parts[0].affine
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def _open(self) -> Any:
        return self._parts

    def _read(self, low: Ints, high: Ints) -> Pixels:
        values, known = zip(*(part.read(low, high) for part in self._parts), strict=True)
        masks = [each for each in known if each is not None]
        return Pixels(np.concatenate(values)[self._chosen], np.all(masks, 0) if masks else None)
