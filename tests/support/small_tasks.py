"""For every task: a little generated data, and the keys of a model that takes a step in a moment."""

import functools

import pytest
from running import SMALL as AFM
from synthetic import random_molecules, write_stacks

from unraster.commands import main
from unraster.dataloading.audio.synthetic import write_clips
from unraster.dataloading.centerlines.synthetic.roads import write_roads
from unraster.dataloading.centerlines.synthetic.vessels import write_vessels
from unraster.dataloading.grasps.synthetic import write_solids
from unraster.dataloading.matching.synthetic import write_pairs
from unraster.dataloading.multitask.synthetic import write_rooms
from unraster.dataloading.scenes.synthetic import write_scenes
from unraster.tasks.registries import TASKS

SWIN = {"model.name": "task_conditional", "model.backbone": "swin_tiny_patch4_window7_224", "model.swin_width": 24}
SWIN |= {"model.swin_depths": "[2, 1, 1, 1]", "model.decoder": "light_prompt"}
KEYS = {
    "afm": AFM,
    "roads": {
        "model.widths": "[24, 32]",
        "data.patch_size": 64,
        "data.patches_per_epoch": 12,
        "data.val_share": 0.5,  # an image for each of two ranks
    },
    "vessels": {
        "model.widths": "[8, 8]",
        "data.patch_size": 16,
        "data.patches_per_epoch": 12,
        "data.val_share": 0.5,
    },
    "scenes": {"model.backbone": "null", "model.widths": "[24, 32]", "model.blocks": "[1, 1]", "model.queries": 12}
    | {"model.token_width": 32, "model.layers": 1, "data.image_size": 64, "data.val_share": 0.4},
    "audio": {"model.backbone": "test_resnet", "model.pretrained": False, "data.piece_seconds": 1, "mel.bands": 32}
    | {"mel.hop": 200, "augment.mixup": "[0.5, 0.5]"},
    "grasps": {
        "data.points": 128,
        "data.min_epoch_samples": 12,
        "model.centres": "[16, 8]",
        "model.neighbours": "[8, 4]",
    }
    | {"model.levels": "[[16], [32]]", "model.width": 32, "model.queries": 8, "model.layers": 1},
    "matching": {"data.search": 40, "data.template": 28, "data.samples": 12, "data.max_val_samples": 7},
    "goodness": {"model.sensor": "sar", "model.widths": "[8, 8]"},
    "outliers": {"model.widths": "[8, 8]"},
    "multitask": {
        "model.backbone": "test_resnet",
        "model.pretrained": False,
        "model.width": 16,
        "data.crop": "[64, 64]",
    }
    | {"score.edge_thresholds": 3},
}
BUILT_IN = [name for name in TASKS.names() if TASKS.get(name).__module__.startswith("unraster.")]
CASES = [*(pytest.param(name, {}, id=name) for name in BUILT_IN), pytest.param("multitask", SWIN, id="conditional")]


def _results(folder):
    """Of a matcher that has hardly learned, and so has both good and bad matches."""
    write_pairs(folder / "pairs", 3, 0)
    assert main(["train", *flags("matching", folder / "pairs", folder, train__max_steps=8)]) == 0
    more = ["--out", folder / "results", "--save-outputs", "--override", "data.max_val_samples", 120]
    assert main(list(map(str, ["evaluate", folder / "runs/matching_0", folder / "pairs", *more]))) == 0
    return folder / "results"


WRITERS = {
    "afm": lambda folder: write_stacks(folder / "stacks.h5", random_molecules(16)),
    "roads": lambda folder: write_roads(folder, 4, 0, 160),
    "vessels": lambda folder: write_vessels(folder, 4, 0, 48),
    "scenes": lambda folder: write_scenes(folder, 24, 0),
    "audio": lambda folder: write_clips(folder, 24, 0),
    "grasps": lambda folder: write_solids(folder, 9, 0),
    "matching": lambda folder: write_pairs(folder, 3, 0),
    "goodness": _results,
    "multitask": lambda folder: write_rooms(folder, 16, 0, 64),
}


def data_of(tmp_path_factory):
    @functools.cache
    def data(task):
        if task == "outliers":
            return data("goodness")
        folder = tmp_path_factory.mktemp(task)
        return WRITERS[task](folder) or folder

    return data


def words(values):
    return [str(word) for key, value in values.items() for word in (key.replace("__", "."), value)]


def flags(task, data, save_path, *more, **settings):
    """`more` are dicts of keys; write `train__epochs` for `train.epochs`."""
    values = {"data.batch_size": 4, "data.val_batch_size": 2, "train.precision": "fp32", "log.images": 0} | KEYS[task]
    for each in (*more, {"data.data_path": data, "train.save_path": save_path}, settings):
        values |= {key.replace("__", "."): value for key, value in each.items()}
    return ["--config", task, "--device", "cpu", "--override", *words(values)]
