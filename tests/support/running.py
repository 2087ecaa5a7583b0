"""Starting the product, and reading what a run left."""

import fcntl
import importlib
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch

import unraster
from unraster.commands import main

ROOT = Path(unraster.__file__).parent
TROUBLE = Path(__file__).with_name("trouble.py")
TOY_CONFIG = TROUBLE.with_suffix(".yaml")
AUTO = ("--resume", "auto")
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


# A test of learning must pass with any of these. CONTRIBUTING.md says how to try others.
LEARNING = {"data.seed": os.environ.get("TEST_SEED", "0"), "train.precision": os.environ.get("TEST_PRECISION", "fp32")}
LEARNING_WORDS = [word for pair in LEARNING.items() for word in pair]


def overrides(data, save_path, keys=None, **settings):
    """For a small, quick run. Write `train__epochs` for `train.epochs`."""
    values = SMALL | {"data.data_path": data, "train.save_path": save_path} | (keys or {})
    values |= {key.replace("__", "."): value for key, value in settings.items()}
    return [str(word) for pair in values.items() for word in pair]


def train_flags(data, save_path, keys=None, **settings):
    return ["--config", "afm", "--device", "cpu", "--override", *overrides(data, save_path, keys, **settings)]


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
    environment = os.environ | options.pop("env", {})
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


def on_ranks(count, *words, status=0):
    """Runs `unraster` as the ranks of a job, where the launcher is not what is tested.

    They are forked from a server that has done the imports, which are most of the time that a short run takes.
    """
    os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "unraster.handlers", "monai", "timm", "matplotlib.figure"])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    places = [os.environ | job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    ranks = [context.Process(target=_rank, args=(place, list(map(str, words)))) for place in places]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(300)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [status] * count


def _rank(environment, words):
    importlib.import_module("trouble")  # which registers its task
    os.environ.clear()
    os.environ |= environment
    sys.exit(main(words))


def made_once(tmp_path_factory, name, make):
    """A folder that `make` has filled, which all of pytest's workers share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not lock.seek(0, os.SEEK_END):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            lock.write("made")
    return folder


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


def interrupt(toy, save_path, trouble, **settings):
    """SIGTERM as soon as the slow part of `trouble` begins."""
    mark = save_path.with_name(f"mark-{time.time_ns()}")

    def send():
        while not mark.exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=send, daemon=True).start()
    return toy(save_path, *AUTO, trouble=f"{{{trouble}, mark: {mark}}}", status=143, **settings)
