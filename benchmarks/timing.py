"""Running the product's commands against a clock, and reading a run's pace from its logs."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


class Finished(NamedTuple):
    out: str
    seconds: float
    peak_mb: float


def python(
    *words: object,
    threads: int | None = 1,
    environment: Mapping[str, str] = {},
    status: int = 0,
    prefix: Sequence[str] = (),
) -> Finished:
    """Without `threads`, the command chooses them."""
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | dict(environment)
    if threads:
        variables["OMP_NUM_THREADS"] = str(threads)
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        command = [*prefix, sys.executable, *map(str, words)]
        process = subprocess.Popen(command, stdout=out, stderr=err, env=variables)
        peaks = [0]
        threading.Thread(target=_watch_memory, args=(process, peaks), daemon=True).start()
        process.wait()
        seconds = time.perf_counter() - start
        out.seek(0), err.seek(0)
        if process.returncode != status:
            raise RuntimeError(f"{' '.join(command)}\n{err.read()}")
        return Finished(out.read(), seconds, peaks[-1] / 1024)


def _watch_memory(process: subprocess.Popen, peaks: list[int]) -> None:
    """The kernel's account at the process's end would include the peak of this one, which it was forked from."""
    with suppress(OSError, IndexError):
        while process.returncode is None:
            peaks.append(int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]))
            time.sleep(0.1)


def unraster(*words: object, device: str = "cpu", **options: object) -> Finished:
    placed = () if words[0] in ("score", "convert") else ("--device", device)
    return python("-m", "unraster", *words, *placed, **options)


def quickest(times: int, command, *words: object, **options: object) -> Finished:
    return min((command(*words, **options) for _ in range(times)), key=lambda each: each.seconds)


def _events(run: Path) -> list:
    (path,) = run.glob("events.*")
    return list(LegacyEventFileLoader(str(path)).Load())


def validations(run: Path) -> list[dict[str, float]]:
    """Each validation's scores, with the `seconds` of training before it: from the first step, without validating.

    The steps before a validation are logged just as it begins, so the time between the two entries is its own.
    """
    seconds, at = 0.0, {}
    for before, event in pairwise(_events(run)):
        if event.summary.value and event.summary.value[0].tag.startswith("val/"):
            at[event.step] = seconds
        else:
            seconds += event.wall_time - before.wall_time
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line | {"seconds": at[line["step"]]} for line in lines if "val_loss" in line]


def logged_at(run: Path) -> dict[int, float]:
    """The clock at every 20th step, which is when steps are logged."""
    training = (each for each in _events(run) if each.summary.value and each.summary.value[0].tag.startswith("train/"))
    return {event.step: event.wall_time for event in training if event.step % 20 == 0}


def step_seconds(run: Path) -> float:
    """The mean after the first third of the run, in which kernels are built and the model finds few nodes."""
    clock = list(logged_at(run).values())
    return statistics.mean(later - earlier for earlier, later in pairwise(clock[len(clock) // 3 :])) / 20
