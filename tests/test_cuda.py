"""What needs a GPU. benchmarks/gpu.sh runs these."""

import json
import shutil
import signal
import warnings

import pytest
import torch
from launching import Launch, differences, last_logged_step
from running import ROOT, checkpoint, logged, overrides, python, run_folder

from unraster.runtime.hardware import ahead_on_device

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def words(stacks, save_path, **settings):
    flags = ["--config", "afm", "--device", "cuda", "--resume", "auto"]
    return [ROOT / "train.py", *flags, "--override", *overrides(stacks, save_path, **settings)]


@pytest.mark.parametrize(("precision", "workers"), [("bf16", 0), ("fp16", 2)])
def test_it_learns_and_its_checkpoint_scores_and_resumes_on_a_cpu(stacks, tmp_path, precision, workers):
    settings = {"data__val_path": stacks, "data__batch_size": 8, "train__val_interval": 100}
    python(
        *words(
            stacks, tmp_path, train__max_steps=600, train__precision=precision, data__num_workers=workers, **settings
        )
    )
    on_gpu = logged(tmp_path, "val_edge_f1")[-1]["val_edge_f1"]
    last = run_folder(tmp_path) / "checkpoints" / "last.pt"
    on_cpu = json.loads(
        python("-m", "unraster", "evaluate", last, stacks, "--json", env={"CUDA_VISIBLE_DEVICES": ""})[0]
    )
    assert on_gpu > 0.95
    assert on_cpu["edge_f1"] == pytest.approx(on_gpu, abs=0.03)
    python(*words(stacks, tmp_path, train__max_steps=603, **settings), "--device", "cpu")
    assert checkpoint(tmp_path)["step"] == 603


@pytest.mark.parametrize("ranks", [1, 2], ids=["one GPU", "NCCL"])
def test_a_deterministic_run_resumes_bit_for_bit(stacks, tmp_path, ranks):
    if torch.cuda.device_count() < ranks:
        pytest.skip("NCCL takes a GPU for each rank")

    def launch(name):
        settings = {"train__deterministic": True, "train__precision": "auto", "train__checkpoint_every": 7}
        return Launch("spawn", ranks, words(stacks, tmp_path / name, train__max_steps=200, **settings))

    for step, number in ((30, signal.SIGKILL), (90, signal.SIGTERM)):
        with launch("broken") as running:
            running.until(lambda step=step: last_logged_step(tmp_path / "broken/runs/afm_0") > step)
            running.send("everyone", number)
            assert running.wait(20) in (-number, 128 + number)
    for name in ("broken", "whole"):
        with launch(name) as running:
            assert running.wait() == 0, running.output
    assert not differences(run_folder(tmp_path / "whole"), run_folder(tmp_path / "broken"))


def test_the_published_model_trains_and_predicts(stacks, tmp_path):
    keys = ["data.data_path", stacks, "train.save_path", tmp_path, "train.max_steps", 20]
    python(ROOT / "train.py", "--config", "relationformer", "--device", "cuda", "--override", *keys)
    python("-m", "unraster", "predict", run_folder(tmp_path), stacks, "--device", "cuda", "--out", tmp_path / "a.jsonl")
    losses = [line["loss"] for line in logged(tmp_path, "loss")]
    assert losses[-1] < losses[0]
    shutil.rmtree(tmp_path / "runs")  # gigabytes


def test_a_step_waits_for_the_gpu_twice(cli, stacks, tmp_path):
    """For the matcher's costs, and for the gradient's norm. The difference of two runs leaves out all the rest."""
    waits = []
    torch.cuda.set_sync_debug_mode("warn")
    try:
        for steps in (5, 5, 15):
            with warnings.catch_warnings(record=True) as heard:
                warnings.simplefilter("always")
                settings = {"train__max_steps": steps, "train__val_interval": 99}
                cli("train", *words(stacks, tmp_path / str(len(waits)), **settings)[1:])
            waits.append(sum("synchronizing" in str(each.message) for each in heard))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert waits[2] - waits[1] == 2 * 10


def test_batches_that_are_copied_ahead_arrive_whole_and_in_order():
    batches = ({"x": torch.full((1 << 22,), float(number))} for number in range(20))
    means = [batch["x"].mean() for batch in ahead_on_device(batches, torch.device("cuda"))]
    assert torch.stack(means).tolist() == list(range(20))
