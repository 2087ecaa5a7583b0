"""unraster beside its baselines, on two CPU cores. Prints tables for docs/benchmarks.md, and draws its plot.

    python benchmarks/compare.py train.h5 test.h5 --out docs/images

It takes about 90 minutes. Each result is kept in --keep as it comes, so the same command goes on after an interruption;
remove that file to measure afresh.
"""

import argparse
import json
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import accuracy
import speed
from comparison_report import plot, tables


class Kept:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._results = json.loads(path.read_text()) if path.exists() else {}

    def __call__(self, key: str, work: Callable[[], dict]) -> dict:
        if key not in self._results:
            result = work()
            with self._lock:
                self._results[key] = result
                self._path.write_text(json.dumps(self._results))
            print("Measured:", key, flush=True)
        return self._results[key]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for time_to_accuracy.png")
    parser.add_argument("--keep", type=Path, default=Path("comparison.json"))
    parser.add_argument("--scale", type=float, default=1, help="of every run's length, to try the command out")
    arguments = parser.parse_args()
    train, test, scale, kept = arguments.train, arguments.test, arguments.scale, Kept(arguments.keep)

    with ThreadPoolExecutor(2) as cores:  # a method to a core
        measured = cores.map(lambda name: accuracy.measure(name, train, test, scale, kept), accuracy.METHODS)
        methods = dict(zip(accuracy.METHODS, measured, strict=True))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        parts = {
            "prediction, 64": lambda: speed.prediction(train, test, folder, 1, scale),
            "prediction, 128": lambda: speed.prediction(train, test, folder, 2, scale),
            "overhead, 1": lambda: speed.overhead(train, folder, 1, scale),
            "overhead, 2": lambda: speed.overhead(train, folder, 2, scale),
            "scaling": lambda: speed.scaling(train, folder, scale),
            "start-up": lambda: speed.start_up(train, test, folder),
            "file size": lambda: speed.file_size(train, folder, scale),
        }
        speeds = {key: kept(f"{key}, at {scale:g}", work) for key, work in parts.items()}
    arguments.out.mkdir(parents=True, exist_ok=True)
    plot(methods, arguments.out / "time_to_accuracy.png")
    print(tables(methods, speeds))


if __name__ == "__main__":
    main()
