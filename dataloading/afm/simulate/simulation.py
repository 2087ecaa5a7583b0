"""Simulating a training file: resumable, and in shards that join into the file that one job would have made."""

import hashlib
import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from unraster.dataloading.afm.simulate.microscope import STACKS_PER_SCENE, Microscope, Scan, ScanSettings
from unraster.dataloading.afm.simulate.molecules import Molecule
from unraster.dataloading.afm.simulate.poses import MAX_COPIES
from unraster.dataloading.io.hdf5 import open_hdf5
from unraster.errors import InputError
from unraster.runtime.files import atomic_write, require_new

BLOCK = 16  # samples that are saved together, which is the most that a kill can lose
_IDENTITY_KEY = "simulation"  # the attribute that ties a block or a finished file to the job that made it


@dataclass(frozen=True, eq=False)
class Simulation:
    """The job of writing stacks of `molecules` to the HDF5 file `out`.

    Sample n is pose n % poses of molecule n // poses, and a function of the seed and those two numbers alone.
    Finished blocks wait in a folder beside `out`. Whichever shard finds them all there joins them.
    """

    molecules: Sequence[Molecule]
    out: Path
    settings: ScanSettings
    poses: int = 1
    seed: int = 0
    bits: int = 8  # 32 keeps the frequency shift in Hz
    overwrite: bool = False  # whether an `out` that another job made is replaced

    @property
    def samples(self) -> int:
        """The number of stacks in the finished file."""
        return len(self.molecules) * self.poses

    @property
    def blocks(self) -> range:
        """The numbers of all blocks."""
        return range(math.ceil(self.samples / BLOCK))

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
        shard_blocks = self.blocks[shard::shards]
        if missing := [block for block in shard_blocks if not self._path(block).exists()]:
            total = sum(len(self._samples(block)) for block in shard_blocks)
            done = total - sum(len(self._samples(block)) for block in missing)
            microscope = Microscope(self.settings)
            with tqdm(total=total, initial=done, unit="stack", mininterval=1, dynamic_ncols=True) as bar:
                for block in missing:
                    self._write_block(block, microscope, bar)
        blocks_left = sum(not self._path(block).exists() for block in self.blocks)
        if blocks_left == 0:
            self._join()
        return 0 if self._is_finished() else blocks_left

    @cached_property
    def _identity(self) -> str:
        digest = hashlib.sha256(repr((self.settings, self.poses, self.seed, self.bits)).encode())
        if self.settings.varied:
            digest.update(b"varied")
        for molecule in self.molecules:
            digest.update(f"{molecule.smiles}\n".encode())
            if given := molecule.given:
                digest.update(given.positions.tobytes() + given.numbers.tobytes() + given.charges.round(4).tobytes())
        return digest.hexdigest()

    @cached_property
    def _max_atoms(self) -> int:
        return max(molecule.atoms for molecule in self.molecules) * (MAX_COPIES if self.settings.varied else 1)

    def _is_finished(self) -> bool:
        """Whether `out` is this job's file. Another job's is refused, unless it may be overwritten."""
        if self.out.is_file() and _read_identity(self.out) == self._identity:
            return True
        require_new([self.out], self.overwrite)
        return False

    def _path(self, block: int) -> Path:
        return self.folder / f"{block:07}.h5"

    def _samples(self, block: int) -> range:
        return range(self.samples)[block * BLOCK : (block + 1) * BLOCK]

    def _write_block(self, block: int, microscope: Microscope, bar: tqdm[Any]) -> None:
        samples = self._samples(block)
        with atomic_write(self._path(block)) as partial, h5py.File(partial, "w", locking=False) as file:
            self._create_datasets(file, len(samples))
            for row, (sample, scan) in enumerate(zip(samples, self._scan(samples, microscope), strict=True)):
                molecule = self.molecules[sample // self.poses]
                is_cut_off = scan.atoms[:, :2].min() < 0 or scan.atoms[:, :2].max() > self.settings.width
                if is_cut_off and not self.settings.varied:
                    warning = f"sample {sample} reaches beyond the scan. To avoid that, raise --size."
                    bar.write(f"{molecule.location}: {warning}", sys.stderr)
                file["x"][row, 0] = _to_bytes(scan.stack) if self.bits == 8 else scan.stack
                file["xyz"][row, : len(scan.atoms)] = scan.atoms
                file["sw"][row] = scan.window
                file["smiles"][row] = molecule.smiles
                bar.update()

    def _scan(self, samples: range, microscope: Microscope) -> Iterator[Scan]:
        for sample in samples:
            number, pose = divmod(sample, self.poses)
            if sample == samples.start or pose == 0:
                geometry = self.molecules[number].geometry(self.seed)
            if not self.settings.varied:
                yield microscope.scan(geometry, np.random.default_rng([self.seed, number, pose]))
                continue
            scene, stack = divmod(pose, STACKS_PER_SCENE)
            if sample == samples.start or stack == 0:
                scene_scans = microscope.scan_varied(geometry, np.random.default_rng([self.seed, number, scene]))
            yield scene_scans[stack]

    def _create_datasets(self, file: h5py.File, samples: int) -> None:
        stack = (1, self.settings.size, self.settings.size, self.settings.slices)
        dtype = np.uint8 if self.bits == 8 else np.float32
        file.create_dataset("x", (samples, *stack), dtype, chunks=(1, *stack), compression="gzip")
        file.create_dataset("xyz", (samples, self._max_atoms, 5), np.float32)
        file.create_dataset("sw", (samples, 2, 3), np.float32)
        file.create_dataset("smiles", (samples,), h5py.string_dtype())
        file.attrs[_IDENTITY_KEY] = self._identity

    def _join(self) -> None:
        try:
            with atomic_write(self.out) as partial, h5py.File(partial, "w", locking=False) as whole:
                self._create_datasets(whole, self.samples)
                for rows, part in self._open_blocks():
                    for name in ("xyz", "sw", "smiles"):
                        whole[name][rows.start : rows.stop] = part[name][:]
                    for row, sample in enumerate(rows):  # copied as they are, without unpacking
                        chunk = part["x"].id.read_direct_chunk((row, 0, 0, 0, 0))[1]
                        whole["x"].id.write_direct_chunk((sample, 0, 0, 0, 0), chunk)
        except InputError:
            if not self._is_finished():  # two shards can end together, and the quicker one clears the blocks away
                raise
        shutil.rmtree(self.folder, ignore_errors=True)

    def _open_blocks(self) -> Iterator[tuple[range, h5py.File]]:
        for block in self.blocks:
            with h5py.File(self._path(block), "r", locking=False) as part:
                if part.attrs[_IDENTITY_KEY] != self._identity:
                    raise InputError(f"{self._path(block)} was made with other settings. Delete it, and run again.")
                yield self._samples(block), part


def _read_identity(path: Path) -> str | None:
    try:
        with open_hdf5(path) as file:
            return str(file.attrs.get(_IDENTITY_KEY))
    except InputError:
        return None


def _to_bytes(stack: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Scale each slice by itself to 0 to 255. Training normalises each slice anyway."""
    low, span = stack.min((0, 1)), np.ptp(stack, axis=(0, 1))
    return np.rint(255 * (stack - low) / np.where(span > 0, span, 1)).astype(np.uint8)
