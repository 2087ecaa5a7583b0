"""ml-spm's tar shards, read in any order through an index that is made once."""

import hashlib
import io
import os
import re
import tarfile
import zipfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS, symbol
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.readers.arrays import read_slice
from unraster.dataloading.afm.readers.base import StackFile
from unraster.errors import Exit, InputError, format_list
from unraster.runtime.files import atomic_write

_MEMBER = re.compile(r"(?P<sample>.*?[^./]+)\.(?:(?P<slice>\d+)(?:\.(?P<tip>\d+))?\.png|xyz)", re.IGNORECASE)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class Shard(StackFile):
    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path, tip: int) -> None:
        self.path, self._index = path, _index(path, tip)
        self.samples, self.slices = self._index["places"].shape[:2]
        first = self._slices(0)[0]
        self.shape, self.dtype = first.shape, np.dtype(np.uint8 if first.dtype == np.uint8 else np.float32)
        self._starts = np.concatenate([[0], self._index["counts"].cumsum()])
        self._most_atoms = int(self._index["counts"].max())

    def windows(self) -> Frame | None:
        corners = self._index["windows"]
        return (
            Frame.from_window(corners[:, 0, :2], corners[:, 1, :2], self.shape)
            if np.isfinite(corners[..., :2]).all()
            else None
        )

    def heights(self) -> NDArray[np.float64] | None:
        """The window is the apex's whole range, of which the amplitude takes a part."""
        spans = np.abs(np.diff(self._index["windows"][..., 2])[:, 0]) - self._index["amplitudes"]
        return spans[:, None] * np.linspace(1, 0, self.slices) if (spans > 0).all() else None

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        stacks = np.empty((len(indices), self.slices, *self.shape), self.dtype)
        for stack, index in zip(stacks, indices.tolist(), strict=True):
            slices = self._slices(index)
            if any(each.shape != self.shape for each in slices):
                raise InputError(
                    f"{self.path}: sample {index} has another size than the first. Put it in a shard of its own."
                )
            stack[:] = slices
        return np.moveaxis(stacks, 1, -1)

    def atom_rows(self) -> int:
        return self._most_atoms or super().atom_rows()

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        rows = np.zeros((len(indices), self._most_atoms, 5), np.float32)
        for own, start, end in zip(rows, self._starts[indices], self._starts[indices + 1], strict=True):
            own[: end - start] = self._index["atoms"][start:end]
        return rows

    def _slices(self, index: int) -> list[NDArray[Any]]:
        with self.path.open("rb", buffering=0) as file:
            stored = [(file.seek(offset), file.read(size))[1] for offset, size in self._index["places"][index].tolist()]
        return [read_slice(io.BytesIO(each), f"{self.path}, sample {index},", self.slices) for each in stored]


def _index(path: Path, tip: int) -> dict[str, NDArray[Any]]:
    """Kept in the user's cache, as the data's own folder is often shared or read-only."""
    status = path.stat()
    key = hashlib.sha256(repr((path.resolve(), status.st_size, status.st_mtime_ns, tip)).encode()).hexdigest()[:32]
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "unraster", "shards-1", f"{key}.npz")
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(kept) as file:
        return dict(file)
    index = _scan(path, tip)
    with suppress(Exit), atomic_write(kept) as partial, partial.open("wb") as stream:  # without room, it is only slower
        np.savez(stream, allow_pickle=False, **index)
    return index


def _scan(path: Path, tip: int) -> dict[str, NDArray[Any]]:
    slices: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
    labels = {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                if (
                    member.isfile()
                    and (name := _MEMBER.fullmatch(member.name))
                    and not Path(member.name).name.startswith(".")
                ):
                    if name["slice"] is None:
                        labels[name["sample"]] = _xyz(archive.extractfile(member).read(), f"{path}: {member.name}")  # type: ignore[union-attr]
                    elif int(name["tip"] or 0) == tip:
                        slices[name["sample"]][int(name["slice"])] = member.offset_data, member.size
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(512) != bytes(512):
                raise tarfile.ReadError("it ends too soon")
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{path} cannot be read as a tar shard ({error}). Copy it again; if it is compressed, unpack it."
        ) from None
    if not slices:
        raise InputError(
            f"{path} has no picture called like 0.00.{tip}.png. Give a shard of ml-spm, and check data.tip."
        )
    most = max(map(len, slices.values()))
    if lacking := [
        name for name in {**slices, **labels} if len(slices.get(name, ())) < most or (labels and name not in labels)
    ]:
        raise InputError(
            f"{path}: sample {format_list(lacking)} lacks a slice or its .xyz file. Write the shard again."
        )
    names = sorted(slices, key=lambda name: (len(name), name))
    unlabelled = np.zeros((0, 5), np.float32), np.full((2, 3), np.nan), np.nan
    atoms, windows, amplitudes = zip(*(labels.get(name, unlabelled) for name in names), strict=True)
    return {
        "places": np.array([[slices[name][number] for number in sorted(slices[name])] for name in names]),
        "atoms": np.concatenate(atoms),
        "counts": np.array([len(each) for each in atoms]),
        "windows": np.array(windows),
        "amplitudes": np.array(amplitudes),
    }


def _xyz(text: bytes, place: str) -> tuple[NDArray[np.float32], NDArray[np.float64], float]:
    """Its atoms, scan window and amplitude; NaN for what its comment does not say."""
    try:
        count, comment, *lines = text.decode("utf-8-sig").splitlines()
        rows = [
            [*words[1:4], [*words, 0][4], SYMBOLS.index(symbol(words[0]))]
            for words in map(str.split, lines[: int(count)])
        ]
        atoms, window = np.array(rows, np.float32).reshape(int(count), 5), np.full((2, 3), np.nan)
        if found := re.search(r"scan window:(.*)", comment, re.IGNORECASE):
            window = np.array(re.findall(_NUMBER, found[1])[:6], float).reshape(2, 3)
        elif found := re.search(r'lattice="(.*?)"', comment, re.IGNORECASE):
            window[0, :2], window[1, :2] = 0, np.array(found[1].split(), float).reshape(3, 3).diagonal()[:2]
    except (ValueError, IndexError) as error:
        raise InputError(f"{place} cannot be read as XYZ ({error}). Write the shard again.") from None
    amplitude = re.search(rf"amplitude\W+?({_NUMBER})", comment, re.IGNORECASE)
    return atoms, window, float(amplitude[1]) if amplitude else np.nan
