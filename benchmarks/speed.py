"""The measurements of compare.py that need a quiet machine. Each gives plain numbers."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import torch
from timing import python, quickest, step_seconds, unraster

from unraster.runtime.run.checkpoints import load_checkpoint, write_checkpoint

HERE = Path(__file__).parent
MEMORY_CAP = 2 << 30


def resized(source: Path, path: Path, samples: int, zoom: int = 1, compression: str | None = None) -> Path:
    """`source`'s samples over and over. With `zoom`, on finer pixels and as floats, as the field's files are."""
    with h5py.File(source) as old, h5py.File(path, "w") as new:
        stacks = old["x"][: min(samples, 1600)]
        if zoom > 1:
            slices = torch.from_numpy(stacks[:, 0]).permute(0, 3, 1, 2).float()
            side = zoom * slices.shape[2]
            finer = torch.nn.functional.interpolate(slices, (side + 1 - zoom,) * 2, mode="bicubic", align_corners=True)
            stacks = torch.nn.functional.pad(finer, (0, zoom - 1) * 2, "replicate").permute(0, 2, 3, 1)[:, None].numpy()
        shape = stacks.shape[1:]
        x = new.create_dataset("x", (samples, *shape), stacks.dtype, chunks=(1, *shape), compression=compression)
        for start in range(0, samples, len(stacks)):
            x[start : start + len(stacks)] = stacks[: samples - start]
        rows = np.arange(samples) % len(stacks)
        new["xyz"], windows = old["xyz"][:][rows], old["sw"][:][rows]
        span = (shape[1] - 1) / (shape[1] - zoom)
        windows[:, 1, :2] = windows[:, 0, :2] + (windows[:, 1, :2] - windows[:, 0, :2]) * span
        new["sw"] = windows
    return path


def trained(data: Path, folder: Path, name: str, *keys: object, flags: tuple = (), **options: object):
    """A run's folder, and its command's time and memory."""
    run = folder / "runs" / f"{name}_0"
    shutil.rmtree(run, ignore_errors=True)
    keys = ("data.data_path", data, "train.save_path", folder, "log.exp_name", name, *keys)
    return run, unraster("train", "--config", "afm", *flags, "--override", *keys, **options)


def prediction(train: Path, test: Path, folder: Path, zoom: int, scale: float) -> dict:
    """Stacks a second, file to file on one core: the slope between a command on a few stacks and one on many."""
    data = resized(train, folder / "sized.h5", 600, zoom)
    ours, _ = trained(data, folder, "ours", "train.max_steps", max(20, int(300 * scale)), threads=2)
    few_steps = ("model.name", "relationformer", "train.max_steps", 1, "data.batch_size", 2, "data.max_val_samples", 2)
    published, _ = trained(data, folder, "published", *few_steps, threads=2)
    # An untrained one would score all pairs of its 80 tokens. This one scores none, which can only flatter it.
    checkpoint = load_checkpoint(published / "checkpoints" / "last.pt") | {"optimizers": {}}
    checkpoint["net"]["class_head.bias"][0] = 100
    write_checkpoint(checkpoint, folder / "published.pt")
    shutil.rmtree(published)

    def rate(model: Path, samples: int, times: int) -> float:
        seconds = []
        for count in (32, 32 + max(8, int(samples * scale))):
            scans = resized(test, folder / "scans.h5", count, zoom)
            seconds.append(
                quickest(times, unraster, "predict", model, scans, "--out", folder / "out.jsonl", "--overwrite").seconds
            )
        return (count - 32) / (seconds[1] - seconds[0])

    return {"ours": rate(ours, 4000 // zoom**2, 3), "published": rate(folder / "published.pt", 512 // zoom**2, 2)}


def overhead(train: Path, folder: Path, ranks: int, scale: float) -> dict:
    shutil.rmtree(folder / "runs", ignore_errors=True)
    keys = [
        "task",
        "paired_afm",
        "data.data_path",
        train,
        "train.save_path",
        folder,
        "train.max_steps",
        max(20, int(920 * scale)),
    ]
    flags = ["--config", "afm", "--device", "cpu", "--nproc_per_node", ranks, "--override", *keys]
    return json.loads(python(HERE / "overhead.py", *flags, threads=2 // ranks).out)


def scaling(train: Path, folder: Path, scale: float) -> dict:
    """Samples a second, by ranks and batch size."""
    rates = {}
    for ranks, batch in ((1, 16), (2, 16), (2, 32), (1, 64), (2, 64), (2, 128)):
        keys = ("data.batch_size", batch, "train.max_steps", max(60, int((240 if batch < 64 else 100) * scale)))
        run, _ = trained(train, folder, "scaling", *keys, flags=("--nproc_per_node", ranks))
        rates[f"{ranks}, {batch}"] = batch / step_seconds(run)
    return rates


def start_up(train: Path, test: Path, folder: Path) -> dict:
    run, _ = trained(train, folder, "start", "train.max_steps", 100, threads=2)
    one = ("predict", run, test, "--index", 0, "--out", folder / "one.json", "--overwrite")
    commands = {
        "help": quickest(5, python, "-m", "unraster", "--help"),
        "config error": quickest(5, unraster, "train", "--config", "afm", "--override", "train.epoch", 1, status=2),
        "import torch": quickest(5, python, "-c", "import torch"),
        "one stack": quickest(5, unraster, *one),
    }
    return {name: finished.seconds for name, finished in commands.items()}


def file_size(train: Path, folder: Path, scale: float) -> dict:
    """The step's time and the peak memory on files of more and more samples; the last is larger than memory may be."""
    found = {}
    with h5py.File(train) as file:
        samples, beyond_cap = len(file["x"]), int(1.5 * MEMORY_CAP / file["x"][0].nbytes)
    for name, count in (("1x", samples), ("10x", 10 * samples), ("capped", max(samples, int(beyond_cap * scale)))):
        data = resized(train, folder / "sized.h5", count)
        cap = ("prlimit", f"--data={MEMORY_CAP}") if name == "capped" else ()
        run, finished = trained(
            data, folder, "size", "train.max_steps", max(60, int(300 * scale)), threads=2, prefix=cap
        )
        found[name] = {"file_mb": data.stat().st_size / 2**20, "step": step_seconds(run), "peak_mb": finished.peak_mb}
    return found
