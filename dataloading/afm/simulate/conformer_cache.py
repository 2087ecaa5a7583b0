"""Building the geometries of many SMILES in parallel, and keeping them in the user's cache."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import rdBase
from tqdm import tqdm

from unraster.dataloading.afm.simulate.conformers import METHOD_VERSION, build_conformers, format_failure
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.molecules import Molecule
from unraster.errors import Exit, InputError, raise_faults
from unraster.runtime.files import atomic_write, cache_folder
from unraster.runtime.processes import map_on_cores

_MEAN_CHUNK = 128  # molecules in a file of the cache, which take a second or two to build
_LEAST_FOR_PROCESSES = 300  # molecules; fewer are built before the processes have started
_NO_ATOMS = Geometry(np.zeros((0, 3)), np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 2), np.int64))


class _Chunk(NamedTuple):
    """The geometries of M molecules, end to end. One that could not be built has no atoms."""

    positions: NDArray[np.float64]
    numbers: NDArray[np.int64]
    charges: NDArray[np.float64]
    bonds: NDArray[np.int64]
    ends: NDArray[np.int64]  # (M, 2) where each molecule's atoms and bonds end

    def split(self) -> Iterator[Geometry]:
        first_atom = first_bond = 0
        for atom_end, bond_end in self.ends.tolist():
            atoms, bonds = slice(first_atom, atom_end), slice(first_bond, bond_end)
            yield Geometry(self.positions[atoms], self.numbers[atoms], self.charges[atoms], self.bonds[bonds])
            first_atom, first_bond = atom_end, bond_end


def load_geometries(molecules: Sequence[Molecule], cores: int) -> list[Geometry]:
    """Return each molecule's `geometry(0)`, from the cache, or else built on up to so many `cores`.

    One InputError lists all that cannot be built.
    """
    all_smiles = dict.fromkeys(molecule.smiles for molecule in molecules if molecule.given is None)
    smiles_by_path = {_cache_path(smiles): smiles for smiles in _split_into_chunks(all_smiles)}
    geometries: dict[str, Geometry] = {}
    missing = []
    with tqdm(
        desc="Building molecules",
        total=len(all_smiles),
        unit="molecule",
        delay=2,
        mininterval=1,
        leave=False,
    ) as bar:
        for path, smiles in smiles_by_path.items():
            if chunk := _read_chunk(path):
                geometries.update(zip(smiles, chunk.split(), strict=True))
                bar.update(len(smiles))
            else:
                missing.append(path)
        # These are processes, as half of the time goes to Python, which threads cannot share.
        jobs = cores if len(all_smiles) - len(geometries) >= _LEAST_FOR_PROCESSES else 1
        chunks = map_on_cores(_build_chunk, [(path, smiles_by_path[path]) for path in missing], jobs)
        for path, built in zip(missing, chunks, strict=True):
            geometries.update(zip(smiles_by_path[path], built.split(), strict=True))
            bar.update(len(smiles_by_path[path]))
    found = [molecule.given or geometries[molecule.smiles] for molecule in molecules]
    failed = [molecule for molecule, geometry in zip(molecules, found, strict=True) if not len(geometry.numbers)]
    raise_faults([f"{molecule.location}: {format_failure(molecule.smiles)}" for molecule in failed], 20)
    return found


def _split_into_chunks(all_smiles: Iterable[str]) -> Iterator[list[str]]:
    """A chunk ends where a SMILES's checksum says so. A line that is added or removed then changes only its own."""
    chunk = []
    for smiles in all_smiles:
        chunk.append(smiles)
        if zlib.crc32(smiles.encode()) % _MEAN_CHUNK == 0:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _cache_path(smiles: list[str]) -> Path:
    key = hashlib.sha256("\n".join(smiles).encode()).hexdigest()[:32]
    return cache_folder() / f"conformers-{METHOD_VERSION}-rdkit-{rdBase.rdkitVersion}" / f"{key}.npz"


def _read_chunk(path: Path) -> _Chunk | None:
    # The archive has checksums, and damage raises errors of many types.
    with suppress(Exception), path.open("rb") as stream, np.load(stream) as arrays:
        return _Chunk(**arrays)
    return None


def _build_chunk(job: tuple[Path, list[str]]) -> _Chunk:
    path, all_smiles = job
    geometries = []
    for smiles in all_smiles:
        try:
            geometries.append(build_conformers(smiles)[0])
        except InputError:
            geometries.append(_NO_ATOMS)
    chunk = _Chunk(
        np.concatenate([geometry.positions for geometry in geometries]),
        np.concatenate([geometry.numbers for geometry in geometries]),
        np.concatenate([geometry.charges for geometry in geometries]),
        np.concatenate([geometry.bonds for geometry in geometries]),
        np.cumsum([(len(geometry.numbers), len(geometry.bonds)) for geometry in geometries], axis=0),
    )
    # If the cache cannot be written, the next start is only slower.
    with suppress(Exit), atomic_write(path) as partial, partial.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **chunk._asdict())
    return chunk
