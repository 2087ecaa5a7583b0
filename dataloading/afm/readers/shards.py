"""ml-spm's tar shards, read in any order through an index that is made once."""

import hashlib
import io
import re
import tarfile
import zipfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.readers.base import FORMATS, ReadOptions, Source, StackFile, StackFormat
from unraster.dataloading.afm.readers.pictures import read_slice
from unraster.dataloading.afm.xyz import XyzColumns, split_frames
from unraster.errors import Exit, InputError, format_list
from unraster.runtime.files import atomic_write, cache_folder

_MEMBER = re.compile(r"(?P<sample>.*?[^./]+)\.(?:(?P<slice>\d+)(?:\.(?P<tip>\d+))?\.png|xyz)", re.IGNORECASE)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@FORMATS.register("shard")
class ShardFormat(StackFormat):
    """A tar file with a picture SAMPLE.SLICE.TIP.png for each slice, and a file SAMPLE.xyz for each sample's atoms."""

    suffixes = (".tar",)

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        return ShardStacks(source.path, options.tip)

    def matches(self, path: Path) -> bool:
        return path.name.lower().endswith((".tar", ".tgz", ".tar.gz"))  # so that `open` can ask to unpack it


class _Index(NamedTuple):
    """All of a shard but its pixels. The fields' names are the keys of the cached file."""

    places: NDArray[np.int64]  # (samples, slices, 2): each picture's offset and size, in bytes
    atoms: NDArray[np.float32]  # (rows of all samples, 5)
    counts: NDArray[np.int64]  # (samples,) rows
    windows: NDArray[np.float64]  # (samples, 2, 3): the scan's corners; NaN if they are not recorded
    amplitudes: NDArray[np.float64]  # (samples,) of the tip's oscillation; NaN likewise


class _Label(NamedTuple):
    """One sample's share of an `_Index`."""

    atoms: NDArray[np.float32]
    window: NDArray[np.float64]
    amplitude: float


class ShardStacks(StackFile):
    """The stacks of one tip in a shard."""

    def __init__(self, path: Path, tip: int) -> None:
        self.path = path
        self._index = _load_index(path, tip)
        self.samples, self.slices = self._index.places.shape[:2]
        first_slice = self._read_slices(0)[0]
        self.shape = first_slice.shape
        self.dtype = np.dtype(np.uint8 if first_slice.dtype == np.uint8 else np.float32)
        self._atom_starts = np.concatenate([[0], self._index.counts.cumsum()])
        self._max_atoms = int(self._index.counts.max())

    def windows(self) -> Frame | None:
        corners = self._index.windows[..., :2]
        return Frame.from_window(corners[:, 0], corners[:, 1], self.shape) if np.isfinite(corners).all() else None

    def heights(self) -> NDArray[np.float64] | None:
        # The window is the apex's whole range, of which the amplitude takes a part.
        spans = np.abs(np.diff(self._index.windows[..., 2])[:, 0]) - self._index.amplitudes
        return spans[:, None] * np.linspace(1, 0, self.slices) if (spans > 0).all() else None

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        stacks = np.empty((len(indices), self.slices, *self.shape), self.dtype)
        for stack, index in zip(stacks, indices.tolist(), strict=True):
            slices = self._read_slices(index)
            if any(image.shape != self.shape for image in slices):
                raise InputError(
                    f"{self.path}: sample {index} has another size than the first. Put it in a shard of its own."
                )
            stack[:] = slices
        return np.moveaxis(stacks, 1, -1)

    def atom_rows(self) -> int:
        return self._max_atoms or super().atom_rows()

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        atoms = np.zeros((len(indices), self._max_atoms, 5), np.float32)
        for rows, start, end in zip(atoms, self._atom_starts[indices], self._atom_starts[indices + 1], strict=True):
            rows[: end - start] = self._index.atoms[start:end]
        return atoms

    def _read_slices(self, index: int) -> list[NDArray[Any]]:
        slices = []
        with self.path.open("rb", buffering=0) as file:
            for offset, size in self._index.places[index].tolist():
                file.seek(offset)
                slices.append(read_slice(io.BytesIO(file.read(size)), f"{self.path}, sample {index},", self.slices))
        return slices


def _load_index(path: Path, tip: int) -> _Index:
    """The index is kept in the user's cache, as the data's own folder is often shared or read-only."""
    status = path.stat()
    key = hashlib.sha256(repr((path.resolve(), status.st_size, status.st_mtime_ns, tip)).encode()).hexdigest()[:32]
    cached = cache_folder() / "shards-1" / f"{key}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(cached) as file:
        return _Index(**file)
    index = _build_index(path, tip)
    # If the cache cannot be written, the next start is only slower.
    with suppress(Exit), atomic_write(cached) as partial, partial.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **index._asdict())
    return index


def _build_index(path: Path, tip: int) -> _Index:
    pictures, labels = _list_members(path, tip)
    if not pictures:
        raise InputError(
            f"{path} has no picture called like 0.00.{tip}.png. Give a shard of ml-spm, and check data.tip."
        )
    slices = max(map(len, pictures.values()))
    if incomplete := [
        name for name in pictures | labels if len(pictures.get(name, ())) < slices or (labels and name not in labels)
    ]:
        raise InputError(
            f"{path}: sample {format_list(incomplete)} lacks a slice or its .xyz file. Write the shard again."
        )
    names = sorted(pictures, key=lambda name: (len(name), name))
    no_label = _Label(np.zeros((0, 5), np.float32), np.full((2, 3), np.nan), np.nan)
    atoms, windows, amplitudes = zip(*(labels.get(name, no_label) for name in names), strict=True)
    return _Index(
        places=np.array([[pictures[name][number] for number in sorted(pictures[name])] for name in names]),
        atoms=np.concatenate(atoms),
        counts=np.array([len(rows) for rows in atoms]),
        windows=np.array(windows),
        amplitudes=np.array(amplitudes),
    )


def _list_members(path: Path, tip: int) -> tuple[dict[str, dict[int, tuple[int, int]]], dict[str, _Label]]:
    """Return the offset and size of each picture by its sample and slice, and the label of each sample."""
    pictures: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
    labels = {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                name = _MEMBER.fullmatch(member.name)
                if not name or not member.isfile() or Path(member.name).name.startswith("."):
                    continue
                if name["slice"] is None:
                    contents = archive.extractfile(member).read()  # type: ignore[union-attr]
                    labels[name["sample"]] = _parse_label(contents, f"{path}: {member.name}")
                elif int(name["tip"] or 0) == tip:
                    pictures[name["sample"]][int(name["slice"])] = member.offset_data, member.size
            # tarfile stops in silence at a cut between members. A whole file has a block of zeros there.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends too soon")
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{path} cannot be read as a tar shard ({error}). Copy it again; if it is compressed, unpack it."
        ) from None
    return pictures, labels


def _parse_label(contents: bytes, source: str) -> _Label:
    """The fifth column is the charge whatever the comment calls it. `AtomLabels` checks the values."""
    window = np.full((2, 3), np.nan)
    try:
        frame = next(split_frames(contents.decode("utf-8-sig").splitlines(), source), None)
        if frame is None:
            raise ValueError("it is empty")
        if scan_window := re.search(r"scan window:(.*)", frame.comment, re.IGNORECASE):
            window = np.array(re.findall(_NUMBER, scan_window[1])[:6], float).reshape(2, 3)
        elif lattice := re.search(r'lattice="(.*?)"', frame.comment, re.IGNORECASE):
            window[0, :2] = 0
            window[1, :2] = np.array(lattice[1].split(), float).reshape(3, 3).diagonal()[:2]
    except ValueError as error:
        raise InputError(f"{source} cannot be read as XYZ ({error}). Write the shard again.") from None
    atoms = frame.parse_atoms(XyzColumns(), strict=False).astype(np.float32)
    amplitude = re.search(rf"amplitude\W+?({_NUMBER})", frame.comment, re.IGNORECASE)
    return _Label(atoms, window, float(amplitude[1]) if amplitude else np.nan)
