"""What needs a GPU. benchmarks/gpu.sh runs these."""

import json
import shutil
import signal
import warnings

import pytest
import torch
from ignite.engine import Events
from launching import Launch, differences, last_logged_step
from running import ROOT, checkpoint, logged, overrides, python, run_folder
from small_tasks import CASES, flags
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

from unraster.configs.loader import load_config
from unraster.dataloading.loaders import training_loader_options
from unraster.runtime.device import prefetch_to_device
from unraster.runtime.distributed import cluster_job, collectives
from unraster.runtime.optim import optimizers
from unraster.runtime.optim.schedule import Schedule
from unraster.runtime.run.folder import RunFolder
from unraster.tasks.build import prepare_training
from unraster.trainer import TrainState, create_trainer, ddp_options

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def words(stacks, save_path, **settings):
    start = ["--config", "afm", "--device", "cuda", "--resume", "auto"]
    return [ROOT / "train.py", *start, "--override", *overrides(stacks, save_path, **settings)]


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


def test_steps_through_ddp_on_nccl_equal_those_without(stacks, tmp_path):
    """With one rank, so that NCCL and DDP's buckets are run on a machine with one GPU too."""

    def norms(wrapped):
        config = load_config(["afm"], overrides(stacks, tmp_path, train__max_steps=4))
        task, splits, net, _ = prepare_training(config, RunFolder(config, cluster_job.current()), None)
        optimizer = optimizers.build_optimizer(net.parameters(), config.train)
        schedule = Schedule(config.train, 4)
        schedulers = {"main": LambdaLR(optimizer, schedule.rate_factor)}
        state = TrainState(task, splits, net, {"main": optimizer}, schedulers, schedule)
        trainer = create_trainer(state, DistributedDataParallel(net, [0], **ddp_options(net)) if wrapped else net)
        grad_norms = []
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: grad_norms.append(trainer.state.output.grad_norm))
        trainer.add_event_handler(Events.EPOCH_COMPLETED, trainer.terminate)
        trainer.run(DataLoader(**training_loader_options(splits.train, task.collate, config, 0)))
        return grad_norms

    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    try:
        with collectives.host_group():
            assert norms(wrapped=True) == pytest.approx(norms(wrapped=False), rel=0.01)
    finally:
        torch.distributed.destroy_process_group()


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
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                settings = {"train__max_steps": steps, "train__val_interval": 99}
                cli("train", *words(stacks, tmp_path / str(len(waits)), **settings)[1:])
            waits.append(sum("synchronizing" in str(warning.message) for warning in caught))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert waits[2] - waits[1] == 2 * 10


def test_batches_that_are_copied_ahead_arrive_whole_and_in_order():
    batches = ({"x": torch.full((1 << 22,), float(number))} for number in range(20))
    means = [batch["x"].mean() for batch in prefetch_to_device(batches, torch.device("cuda"))]
    assert torch.stack(means).tolist() == list(range(20))


@pytest.mark.parametrize(
    ("recipe", "score", "least"), [("roads", "apls", 0.7), ("vessels", "completeness", 0.5), ("scenes", "R@20", 0.5)]
)
def test_each_recipe_learns_and_predicts_as_on_a_cpu(tmp_path, recipe, score, least):
    python("-m", "unraster", "demo", recipe, "--out", tmp_path, "--override", "train.max_steps", 400)
    assert json.loads((tmp_path / "scores.json").read_text())[score] > least
    run, images = tmp_path / "runs" / f"{recipe}_0", tmp_path / "unseen" / "images"
    for device in ("cuda", "cpu"):
        python("-m", "unraster", "predict", run, images, "--out", tmp_path / f"{device}.jsonl", "--device", device)
    agreement = json.loads(
        python("-m", "unraster", "score", tmp_path / "cuda.jsonl", tmp_path / "cpu.jsonl", "--json")[0]
    )
    assert agreement["R@50" if recipe == "scenes" else "apls"] > 0.8


@pytest.mark.parametrize(("task", "more"), CASES)
def test_every_task_trains_on_a_gpu_and_scores_there_as_on_a_cpu(small_data, tmp_path, task, more):
    settings = flags(
        task, small_data(task), tmp_path, more, train__max_steps=10, log__images=2, train__deterministic=True
    )
    python("-m", "unraster", "train", *settings, "--device", "cuda")
    gpu, cpu = (
        python("-m", "unraster", "evaluate", run_folder(tmp_path), "--json", "--device", device)[0]
        for device in ("cuda", "cpu")
    )
    assert json.loads(gpu)["loss"] == pytest.approx(json.loads(cpu)["loss"], rel=0.02)
