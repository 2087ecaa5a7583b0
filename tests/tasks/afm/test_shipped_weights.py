"""The shipped weights, and the augmentation that they were trained with."""

import json

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from noisy_stacks import write_noisy_copy
from running import LEARNING_WORDS, logged

from unraster.configs.afm.schema import AugmentConfig
from unraster.dataloading.afm.dataset import DEMO_DATA
from unraster.dataloading.afm.scan_artifacts import add_scan_artifacts
from unraster.jobs import WEIGHTS_FOLDER


def test_they_are_small_and_read_noisy_drifting_stacks(cli, tmp_path):
    assert (WEIGHTS_FOLDER / "afm-co.pt").stat().st_size < 10_000_000
    scores = json.loads(
        cli("evaluate", "afm-co", write_noisy_copy(DEMO_DATA / "unseen.h5", tmp_path / "a.h5"), "--json").out
    )
    assert min(scores["node_f1"], scores["edge_f1"]) > 0.9


@pytest.mark.slow
@pytest.mark.learning
def test_init_starts_a_small_set_from_them_and_that_beats_starting_from_nothing(cli, tmp_path):
    cli("init", DEMO_DATA / "unseen.h5", "--out", tmp_path / "a.yaml")
    assert yaml.safe_load((tmp_path / "a.yaml").read_text())["train"]["init_from"] == "afm-co"
    for name, start in (("shipped", "afm-co"), ("nothing", "null")):
        keys = ["train.init_from", start, "train.max_steps", 30, "train.save_path", tmp_path / name]
        cli("train", "--config", tmp_path / "a.yaml", "--override", *keys, *LEARNING_WORDS)
    shipped, nothing = (logged(tmp_path / name, "val_edge_f1")[-1]["val_edge_f1"] for name in ("shipped", "nothing"))
    assert shipped > 0.9 > nothing


@given(st.integers(0, 999))
def test_drift_is_bounded_and_leaves_the_nearest_slice_under_its_labels(seed):
    images = torch.zeros(1, 10, 32, 32)
    images[..., 15, 17] = 1
    found = (
        add_scan_artifacts(images, 0.25, torch.tensor([seed / 1000]), AugmentConfig(drift=0.5))[0].flatten(1).argmax(1)
    )
    shifts = torch.stack([found // 32 - 15, found % 32 - 17], 1)
    assert (shifts[-1].tolist(), shifts.abs().max() <= 2) == ([0, 0], True)
