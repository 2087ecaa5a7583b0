"""Training on a machine whose cores other programs take. Run it on two quiet cores.

python benchmarks/busy.py train.h5 test.h5
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from timing import step_seconds, unraster

REPEATS = 3


@contextmanager
def others(count: int, start: float = 0, seconds: float = 1e9) -> Iterator[None]:
    """So many programs, each of which takes a core from `start` on."""
    spin = f"import time\ntime.sleep({start})\nend = time.time() + {seconds}\nwhile time.time() < end: pass"
    processes = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for each in processes:
            each.kill()
            each.wait()


def train(data: Path, folder: Path, threads: int | None, *keys: object) -> tuple[Path, float]:
    name = str(time.time_ns())
    keys = ("data.data_path", data, "train.save_path", folder, "log.exp_name", name, *keys)
    return folder / f"runs/{name}_0", unraster("train", "--config", "afm", "--override", *keys, threads=threads).seconds


def paces(data: Path, folder: Path) -> None:
    print("| a step | one thread | two threads | the default |\n|---|---|---|---|")
    keys = ("train.max_steps", 80, "train.validation", "never")
    for name, taken in (("quiet", 0), ("one core taken", 1)):
        with others(taken):
            rounds = [
                [step_seconds(train(data, folder, threads, *keys)[0]) for threads in (1, 2, None)]
                for _ in range(REPEATS)
            ]
        cells = (f"{1000 * min(seconds):.0f} ms" for seconds in zip(*rounds, strict=True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def minutes(data: Path, test: Path, folder: Path) -> None:
    print("\n| train.max_minutes 1 | steps | whole command | last rate | node_f1 |\n|---|---|---|---|---|")
    loads = {"quiet": (0,), "both cores taken for the first 12 s": (2, 0, 12), "one taken from 20 s on": (1, 20)}
    for name, load in loads.items():
        with others(*load):
            run, seconds = train(data, folder, None, "train.max_minutes", 1)
        lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        last = [line for line in lines if "lr" in line][-1]
        score = json.loads(unraster("evaluate", run, test, "--json").out)["node_f1"]
        print(f"| {name} | {last['step']} | {seconds:.0f} s | {last['lr']:g} | {score:.3f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        paces(Path(sys.argv[1]), Path(scratch))
        minutes(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
