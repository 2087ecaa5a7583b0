"""Simulating a training file: resumable, and in shards that join into the file that one job would have made."""

import hashlib
import math
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from unraster.dataloading.afm.simulate.molecules import Molecule
from unraster.dataloading.afm.simulate.random_scans import Scanner
from unraster.dataloading.io.hdf5 import open_hdf5
from unraster.errors import InputError, raise_faults
from unraster.runtime.cpu_threads import usable_cores
from unraster.runtime.files import atomic_write, require_new
from unraster.runtime.processes import map_on_cores

_BLOCK_PIXELS = 64 * 64 * 64  # of the slices that are saved together, which is the most that a kill can lose on a core
_MIN_BLOCKS_FOR_PROCESSES = 12  # fewer are done before a process has started
_MIN_SIZE_FOR_THREADS = 128  # pixels a side, from which the spare cores share one stack
_IDENTITY_KEY = "simulation"  # the attribute that ties a block or a finished file to the job that made it


class _BlockReport(NamedTuple):
    samples: int
    warnings: list[str]
    faults: list[str]  # if there are any, the block was not written


@dataclass(frozen=True, eq=False)
class Simulation:
    """The job of writing stacks of `molecules` to the HDF5 file `out`.

    Sample n is pose n % poses of molecule n // poses, and a function of the seed and those two numbers alone.
    Finished blocks wait in a folder beside `out`. Whichever shard finds them all there joins them.
    """

    molecules: Sequence[Molecule]
    out: Path
    scanner: Scanner
    poses: int = 1
    seed: int = 0
    bits: int = 8  # 32 keeps the frequency shift in Hz
    overwrite: bool = False  # whether an `out` that another job made is replaced

    @property
    def samples(self) -> int:
        """The number of stacks in the finished file."""
        return len(self.molecules) * self.poses

    @property
    def folder(self) -> Path:
        """The folder of the finished blocks."""
        return self.out.with_name(f"{self.out.name}.parts")

    def run(self, shard: int = 0, shards: int = 1) -> int:
        """Simulate this shard's missing blocks, and return the number of blocks that other shards have yet to do."""
        if self._is_finished():
            return 0
        first_block = min(self.folder.glob("*.h5"), default=None)
        if first_block and _read_identity(first_block) != self._identity and not self._is_finished():
            raise InputError(
                f"{self.folder} holds part of a simulation of other molecules or settings. "
                "Repeat that command to finish it, delete the folder, or choose another --out."
            )
        if faults := self._write_missing(self._blocks[shard::shards]):
            if shards == 1:  # the molecules must change, and with them the job, so its blocks are of no use
                shutil.rmtree(self.folder, ignore_errors=True)
            raise_faults(faults, len(faults))
        blocks_left = sum(not block.path.exists() for block in self._blocks)
        if blocks_left == 0:
            self._join()
        return 0 if self._is_finished() else blocks_left

    @cached_property
    def _identity(self) -> str:
        digest = hashlib.sha256(repr((self.scanner, self.poses, self.seed, self.bits)).encode())
        for molecule in self.molecules:
            digest.update(molecule.contents())
        return digest.hexdigest()

    @cached_property
    def _blocks(self) -> list[_Block]:
        size = math.ceil(_BLOCK_PIXELS / max(self.scanner.size, 64) ** 2)
        blocks = []
        for number, start in enumerate(range(0, self.samples, size)):
            samples = range(start, min(start + size, self.samples))
            molecules = {sample // self.poses: self.molecules[sample // self.poses] for sample in samples}
            path = self.folder / f"{number:07}.h5"
            blocks.append(
                _Block(path, samples, molecules, self.scanner, self.poses, self.seed, self.bits, self._identity)
            )
        return blocks

    def _is_finished(self) -> bool:
        """Whether `out` is this job's file. Another job's is refused, unless it may be overwritten."""
        if self.out.is_file() and _read_identity(self.out) == self._identity:
            return True
        require_new([self.out], self.overwrite)
        return False

    def _write_missing(self, blocks: list[_Block]) -> list[str]:
        """Return a message for each molecule whose geometry cannot be built."""
        missing = [block for block in blocks if not block.path.exists()]
        if not missing:
            return []
        cores = usable_cores()
        workers = min(cores, len(missing)) if len(missing) >= _MIN_BLOCKS_FOR_PROCESSES else 1
        if self.scanner.size >= _MIN_SIZE_FOR_THREADS:
            missing = [replace(block, scanner=replace(block.scanner, threads=cores // workers)) for block in missing]
        total = sum(len(block.samples) for block in blocks)
        done = total - sum(len(block.samples) for block in missing)
        faults = []
        with tqdm(total=total, initial=done, unit="stack", mininterval=1, dynamic_ncols=True) as bar:
            for report in map_on_cores(_Block.write, missing, workers):
                faults += report.faults
                for warning in report.warnings:
                    bar.write(warning, sys.stderr)
                bar.update(report.samples)
        return list(dict.fromkeys(faults))

    def _join(self) -> None:
        try:
            with atomic_write(self.out) as partial, h5py.File(partial, "w", locking=False) as whole:
                _create_datasets(whole, self.samples, 1, self.scanner, self.bits, self._identity)
                for block in self._blocks:
                    block.copy_into(whole)
        except InputError:
            if not self._is_finished():  # two shards can end together, and the quicker one clears the blocks away
                raise
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True, eq=False)
class _Block:
    """Samples that are saved together, with all that another process needs to simulate them."""

    path: Path
    samples: range
    molecules: dict[int, Molecule]  # by their number in the job
    scanner: Scanner
    poses: int
    seed: int
    bits: int
    identity: str

    def write(self) -> _BlockReport:
        geometries, faults = {}, []
        for number, molecule in self.molecules.items():
            try:
                geometries[number] = molecule.geometry(self.seed)
            except InputError as error:
                faults.append(str(error))
        if faults:
            return _BlockReport(len(self.samples), [], faults)

        scans, smiles, warnings = [], [], []
        for sample in self.samples:
            number, pose = divmod(sample, self.poses)
            geometry, molecule = geometries[number], self.molecules[number]
            scans.append(self.scanner.scan(geometry, np.random.default_rng([self.seed, number, pose])))
            smiles.append(molecule.smiles)
            places = scans[-1].atoms[:, :2]
            is_alone = len(places) == len(geometry.numbers) and not self.scanner.config.varied
            if is_alone and (places.min() < 0 or places.max() > self.scanner.width):
                warnings.append(
                    f"{molecule.location}: sample {sample} reaches beyond the scan. To avoid that, raise --size."
                )

        stacks = np.stack([scan.stack for scan in scans])
        rows = max(1, *(len(scan.atoms) for scan in scans))
        with atomic_write(self.path) as partial, h5py.File(partial, "w", locking=False) as file:
            _create_datasets(file, len(scans), rows, self.scanner, self.bits, self.identity)
            file["x"][:, 0] = np.moveaxis(_to_bytes(stacks) if self.bits == 8 else stacks, 1, -1)
            file["xyz"][:] = np.stack([np.pad(scan.atoms, ((0, rows - len(scan.atoms)), (0, 0))) for scan in scans])
            file["sw"][:] = np.stack([scan.window for scan in scans])
            file["smiles"][:] = smiles
        return _BlockReport(len(scans), warnings, [])

    def copy_into(self, whole: h5py.File) -> None:
        samples = slice(self.samples.start, self.samples.stop)
        with h5py.File(self.path, "r", locking=False) as part:
            if part.attrs[_IDENTITY_KEY] != self.identity:
                raise InputError(f"{self.path} was made with other settings. Delete it, and run again.")
            rows = part["xyz"].shape[1]
            whole["xyz"].resize(max(rows, whole["xyz"].shape[1]), axis=1)
            whole["xyz"][samples, :rows] = part["xyz"][:]
            whole["sw"][samples] = part["sw"][:]
            whole["smiles"][samples] = part["smiles"][:]
            source, destination = part["x"].id, whole["x"].id
            for row, sample in enumerate(self.samples):  # copied as they are, without unpacking
                destination.write_direct_chunk((sample, 0, 0, 0, 0), source.read_direct_chunk((row, 0, 0, 0, 0))[1])


def _create_datasets(file: h5py.File, samples: int, atoms: int, scanner: Scanner, bits: int, identity: str) -> None:
    stack = (1, scanner.size, scanner.size, scanner.slices)
    dtype = np.uint8 if bits == 8 else np.float32
    file.create_dataset("x", (samples, *stack), dtype, chunks=(1, *stack), compression="gzip", compression_opts=1)
    # How many atoms the fullest scene has is known only when all have been drawn.
    file.create_dataset("xyz", (samples, atoms, 5), np.float32, maxshape=(None, None, 5), chunks=(8, 32, 5))
    file.create_dataset("sw", (samples, 2, 3), np.float32)
    file.create_dataset("smiles", (samples,), h5py.string_dtype())
    file.attrs[_IDENTITY_KEY] = identity


def _read_identity(path: Path) -> str | None:
    try:
        with open_hdf5(path) as file:
            return str(file.attrs.get(_IDENTITY_KEY))
    except InputError:
        return None


def _to_bytes(stacks: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Scale each slice of (..., x, y) by itself to 0 to 255. Training normalises each slice anyway."""
    low, span = stacks.min((-2, -1), keepdims=True), np.ptp(stacks, axis=(-2, -1), keepdims=True)
    return np.rint((stacks - low) * (255 / np.where(span > 0, span, 1))).astype(np.uint8)
