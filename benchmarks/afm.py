"""Accuracy per minute and prediction speed of the AFM task, through the commands that users run.

    python benchmarks/afm.py train.h5 test.h5 --minutes 3 --seeds 0 1 2
    python benchmarks/afm.py train.h5 --minutes 1.5 --threads 1 --variants adamw fp32    # on the validation split

Run it on a quiet machine. It prints the Markdown tables of docs/benchmarks.md.
"""

import argparse
import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
from timing import unraster

# What each departs from the defaults by: overrides, and variables of the environment.
NO_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
VARIANTS: dict[str, tuple[str, dict[str, str]]] = {
    "default": ("", {}),
    "avx2": ("", NO_BF16),
    "fp32": ("train.precision fp32", {}),
    "compile": ("train.compile true", {}),
    "adamw": ("train.optimizer adamw train.weight_decay 0.05", {}),
    "whole-image": ("augment.window 16", {}),
    "narrower": ("model.widths [32,64] model.blocks [1,2]", {}),
    "three-levels": ("model.widths [32,64,96] model.blocks [1,1,1]", {}),
    "coarser": ("model.cell_size 1", {}),
    "no-hints": ("loss.hint 0 data.depth_margin 0.3", {}),
    "undisturbed": ("augment.noise 0 augment.background 0 augment.blank_share 0", {}),
}
SCORES = ("node_f1", "edge_f1", "label_accuracy", "exact", "position_error")


def unlabelled(source: Path, path: Path, samples: int, tiles: int) -> Path:
    """`samples` scans, each of `tiles` by `tiles` stacks of `source`, compressed as it is."""
    with h5py.File(source) as old, h5py.File(path, "w") as new:
        stacks, window = old["x"][:200], old["sw"][0]
        shape = np.array(stacks.shape[2:4])
        chunk = (1, 1, *(shape * tiles), stacks.shape[4])
        x = new.create_dataset("x", (samples, *chunk[1:]), stacks.dtype, chunks=chunk, compression=old["x"].compression)
        for sample in range(samples):
            parts = stacks[(sample + np.arange(tiles**2).reshape(tiles, tiles)) % len(stacks), 0]
            x[sample, 0] = np.concatenate(np.concatenate(parts, 1), 1)
        window[1, :2] = window[0, :2] + (window[1, :2] - window[0, :2]) / (shape - 1) * (shape * tiles - 1)
        new["sw"] = np.tile(window, (samples, 1, 1))
    return path


def time_prediction(run: Path, source: Path, folder: Path, environment: dict[str, str]) -> None:
    """The time of one more stack is the slope between a command on one and a command on many, each at its best of 3."""
    print("\n| scan | stacks | whole command | each further stack | peak memory |\n|---|---|---|---|---|")
    for tiles, samples in ((1, 8000), (4, 400), (16, 24)):
        path = unlabelled(source, folder / "scans.h5", samples, tiles)
        words = ("predict", run, path, "--out", folder / "graphs.jsonl", "--overwrite")
        one, many = (
            min(
                (unraster(*words, *more, threads=1, environment=environment) for _ in range(3)), key=lambda f: f.seconds
            )
            for more in (("--index", 0), ())
        )
        each = 1000 * (many.seconds - one.seconds) / (samples - 1)
        times = f"{one.seconds:.1f} s, {many.seconds:.1f} s | {each:.2f} ms | {many.peak_mb:.0f} MB"
        print(f"| {tiles} x {tiles} stacks | 1, {samples} | {times} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path, nargs="?", help="default: score on the run's validation split")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["default"])
    parser.add_argument("--predict", action="store_true", help="also time prediction, on one thread")
    parser.add_argument("--keep", type=Path, help="leave the runs in this folder")
    arguments = parser.parse_args()

    print(f"| variant | seed | steps | whole command | peak memory | {' | '.join(SCORES)} |\n{'|---' * 10}|")
    with tempfile.TemporaryDirectory() as scratch:
        save_path = arguments.keep or Path(scratch)
        for name in arguments.variants:
            overrides, environment = VARIANTS[name]
            machine = {"threads": arguments.threads, "environment": environment}
            for seed in arguments.seeds:
                keys = ["data.data_path", arguments.train, "train.max_minutes", arguments.minutes, "data.seed", seed]
                keys += ["train.save_path", save_path, "log.exp_name", name, *overrides.split()]
                trained = unraster("train", "--config", "afm", "--override", *keys, **machine)
                run = save_path / "runs" / f"{name}_{seed}"
                steps = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["step"]
                data = [arguments.test] if arguments.test else []
                scores = json.loads(unraster("evaluate", run, *data, "--json", **machine).out)
                cells = [name, seed, steps, f"{trained.seconds:.0f} s", f"{trained.peak_mb:.0f} MB"]
                print("|", " | ".join([*map(str, cells), *(f"{scores[key]:.4f}" for key in SCORES)]), "|", flush=True)
        if arguments.predict:
            time_prediction(run, arguments.test or arguments.train, Path(scratch), environment)


if __name__ == "__main__":
    main()
