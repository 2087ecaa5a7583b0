"""Starting the product, and reading what a run left."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

import unraster

ROOT = Path(unraster.__file__).parent
TROUBLE = ROOT / "tests" / "trouble.py"
TOY_CONFIG = TROUBLE.with_suffix(".yaml")
SMALL = {
    "model.widths": "[24, 32]",
    "model.blocks": "[1, 1]",
    "model.token_width": 32,
    "model.layers": 1,
    "model.queries": 12,
    "augment.window": 8,
    "data.batch_size": 4,
    "data.val_batch_size": 2,
    "train.precision": "fp32",
}


def overrides(data, save_path, **settings):
    """For a small, quick run. Write `train__epochs` for `train.epochs`."""
    values = SMALL | {"data.data_path": data, "train.save_path": save_path}
    values |= {key.replace("__", "."): value for key, value in settings.items()}
    return [str(word) for pair in values.items() for word in pair]


def train_flags(data, save_path, **settings):
    return ["--config", "afm", "--device", "cpu", "--override", *overrides(data, save_path, **settings)]


def toy_flags(save_path, **settings):
    """For trouble.py."""
    values = {"train.save_path": save_path} | {key.replace("__", "."): value for key, value in settings.items()}
    return [
        "--config",
        TOY_CONFIG,
        "--device",
        "cpu",
        "--override",
        *(word for pair in values.items() for word in pair),
    ]


def start(*words, **options):
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, **pipes | options)


def python(*words, status=0, **options):
    process = start(*words, **options)
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def run_folder(save_path):
    (folder,) = Path(save_path, "runs").iterdir()
    return folder


def checkpoint(save_path, name="last.pt"):
    return torch.load(run_folder(save_path) / "checkpoints" / name, weights_only=True)


def logged(save_path, key=None):
    lines = map(json.loads, (run_folder(save_path) / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key is None or key in line]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
