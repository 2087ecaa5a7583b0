"""`predict` on folders of more and more scans, each in a file of its own, with at most 64 open files.

python benchmarks/many_scans.py MODEL test.h5
"""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from timing import unraster

DISTINCT = 10  # the other files are hard links, of which a file may have only so many


def main(model: Path, test: Path, scratch: Path) -> None:
    with h5py.File(test) as file:
        for number in range(DISTINCT):
            np.savez(scratch / f"{number}.npz", data=file["x"][number, 0], lengthX=16, lengthY=16)
    print("| scans | whole command | peak memory |\n|---|---|---|")
    for count in (1000, 100_000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.npz").hardlink_to(scratch / f"{number % DISTINCT}.npz")
        words = ("predict", model, folder, "--out", scratch / f"{count}.jsonl")
        finished = unraster(*words, prefix=("prlimit", "--nofile=64"))
        print(f"| {count:,} | {finished.seconds:.0f} s | {finished.peak_mb:.0f} MB |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
