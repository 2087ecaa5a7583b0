"""The seconds of each command and of the Python interface, on a small and a large input, with one thread.

    python benchmarks/interfaces.py TEST.h5 SCAN.npz SHARD.tar OUT

The large inputs are made of copies: 10,000 stacks in HDF5, and ten shards of 30,000.
"""

import io
import os
import shutil
import sys
import tarfile
import time
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import torch
from timing import python
from timing import unraster as command

import unraster
from unraster.dataloading.afm.readers.base import ReadOptions
from unraster.dataloading.afm.readers.parts import open_part

LARGE, SHARD, SHARDS = 10_000, 30_000, 10


def each_call(call, times: int = 30) -> float:
    call()
    start = time.perf_counter()
    for _ in range(times):
        call()
    return 1000 * (time.perf_counter() - start) / times


def from_python(test: Path, out: Path) -> None:
    with h5py.File(test) as file:
        stack = file["x"][0, 0].astype(np.float32)
    python("-m", "unraster", "export", "afm-co", "--out", out / "a.onnx", "--nodes", 48)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(out / "a.onnx", options)
    for name, values in (("64 x 64", stack), ("512 x 512", np.pad(stack, ((0, 448), (0, 448), (0, 0)), "edge"))):
        for views in (8, 1):
            model = unraster.load("afm-co", device="cpu", overrides={"output.rotations": views})
            known = {"pixel_size": 0.25, "z_step": 0.1, "order": "far-first"}
            taken = each_call(lambda: model.predict(values, **known), 30 if len(values) < 99 else 2)  # noqa: B023
            print(f"predict, {name}, {views} view(s): {taken:.1f} ms")
        batch = {"input": values.transpose(2, 0, 1)[None].copy()}
        print(f"onnxruntime, {name}: {each_call(lambda: session.run(None, batch), 5):.1f} ms")  # noqa: B023


def from_shard(sample: Path, out: Path) -> None:
    (folder := out / "shards").mkdir()
    with tarfile.open(sample) as source, tarfile.open(folder / "0.tar", "w") as large:
        members = [(each.name[1:], source.extractfile(each).read()) for each in source if each.name.startswith("0.")]
        for number in range(SHARD):
            for name, contents in members:
                (member := tarfile.TarInfo(f"{number}{name}")).size = len(contents)
                large.addfile(member, io.BytesIO(contents))
    for number in range(1, SHARDS):
        shutil.copy(folder / "0.tar", folder / f"{number}.tar")
    os.environ["XDG_CACHE_HOME"] = str(out.absolute() / "cache")
    for name in ("indexed", "opened again"):
        start, shard = time.perf_counter(), open_part(folder, ReadOptions()).file
        print(f"{shard.samples} stacks {name}: {time.perf_counter() - start:.2f} s")
    order = np.arange(2000)
    for name, indices in (
        ("in order", order),
        ("shuffled", np.random.default_rng(0).permutation(shard.samples)[order]),
    ):
        start = time.perf_counter()
        for batch in indices.reshape(-1, 16):
            shard.pixels(batch)
        print(f"read {name}: {1000 * (time.perf_counter() - start) / len(indices):.2f} ms a stack")
    shutil.rmtree(folder)


def from_commands(test: Path, scan: Path, out: Path) -> None:
    with h5py.File(test) as source, h5py.File(out / "large.h5", "w") as large:
        for name in ("x", "xyz", "sw"):
            large[name] = np.resize(source[name][:], (LARGE, *source[name].shape[1:]))
    print(f"predict, one scan: {command('predict', 'afm-co', scan, '--out', out / 'a.sdf').seconds:.1f} s")
    one_view = ("--override", "output.rotations", 1)
    for data in (test, out / "large.h5"):
        config = out / f"{data.stem}.yaml"
        seconds = {
            "init": python("-m", "unraster", "init", data, "--out", config),
            "check": python("-m", "unraster", "check", "--config", config, "--out", out / "check.png", "--overwrite"),
            "evaluate": command("evaluate", "afm-co", data, *one_view),
            "with a report": command("evaluate", "afm-co", data, "--out", out / data.stem, *one_view),
        }
        size = (out / data.stem / "report.html").stat().st_size / 1e6
        print(data.name, {name: round(each.seconds, 1) for name, each in seconds.items()}, f"{size:.1f} MB", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    test, scan, shard, out = map(Path, sys.argv[1:])
    out.mkdir()
    from_python(test, out)
    from_shard(shard, out)
    from_commands(test, scan, out)
