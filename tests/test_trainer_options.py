"""What a config can choose of the trainer, shown on the toy task."""

import json

import pytest
import torch
from ignite.metrics import MeanAbsoluteError
from running import TROUBLE, checkpoint, logged, python, run_folder, toy_flags
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_task import ToyTask, TwoHeads

from unraster.configs.schema import DataConfig, OptimizerConfig
from unraster.runtime.optim.optimizers import build_optimizer

AUTO = ("--resume", "auto")


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, 0.1, 0.8, weight_decay=0.3)),
        ("adam", lambda weights: torch.optim.Adam(weights, 0.1, (0.8, 0.95), weight_decay=0.3)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, 0.1, (0.8, 0.95), weight_decay=0.3)),
    ],
)
def test_an_optimizer_steps_as_torchs_own_does(name, theirs):
    weights = [torch.nn.Parameter(torch.arange(6.0).view(2, 3)) for _ in range(2)]
    ours = build_optimizer(
        weights[:1], OptimizerConfig(optimizer=name, base_lr=0.1, momentum=0.8, beta2=0.95, weight_decay=0.3)
    )
    for weight, optimizer in zip(weights, (ours, theirs(weights[1:])), strict=True):
        for _ in range(4):
            weight.grad = weight.detach().cos()
            optimizer.step()
    torch.testing.assert_close(*weights)


def test_parts_of_a_model_have_their_own_optimizer_and_schedule_also_after_a_resume(toy, tmp_path):
    named = "{first: {parts: trunk.0, optimizer: sgd, base_lr: 0.5, schedule: step, decay_epochs: 2}}"
    keys = {
        "train__optimizers": named,
        "train__optimizers__heads__schedule": "constant",
        "train__warmup_epochs": 0,
        "train__keep_last": 9,
    }
    toy(tmp_path / "a", **keys)
    lines, stored = logged(tmp_path / "a", "lr"), checkpoint(tmp_path / "a")["optimizers"]
    assert [line["lr_first"] for line in lines] == pytest.approx([0.5] * 10 + [0.05] * 10 + [0.005] * 10)
    assert ({line["lr_heads"] for line in lines}, lines[-1]["lr_trunk"]) == ({0.03}, 0)
    assert {name: len(optimizer["state"]) for name, optimizer in stored.items()} == {"trunk": 2, "heads": 4, "first": 2}
    assert "momentum_buffer" in stored["first"]["state"][0]
    toy(tmp_path / "b", "--resume", run_folder(tmp_path / "a") / "checkpoints/step_0000015.pt", **keys)
    assert logged(tmp_path / "b", "lr") == lines[15:]


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({"train__val_interval": 4}, [20, 30]),
        ({"train__val_steps": 7}, [7, 14, 21, 28, 30]),
        ({"train__validation": "at_end"}, [30]),
        ({"train__validation": "never"}, []),
    ],
)
def test_validation_comes_when_it_is_asked_for(toy, tmp_path, keys, steps):
    toy(tmp_path, **keys)
    assert [line["step"] for line in logged(tmp_path, "val_loss")] == steps
    assert (run_folder(tmp_path) / "checkpoints/best.pt").exists() == bool(steps)


def test_validation_inherits_what_it_does_not_set():
    inherited = DataConfig(data_path="/a", batch_size=6).for_validation
    given = DataConfig(data_path="/a", val_path="/b", batch_size=6, val_batch_size=2).for_validation
    assert [(data.data_path.name, data.batch_size) for data in (inherited, given)] == [("a", 6), ("b", 2)]


def test_terms_are_weighed_or_left_out_and_metrics_are_chosen(toy, tmp_path):
    toy(tmp_path / "a", train__max_steps=1)
    toy(tmp_path / "b", train__max_steps=1, train__loss_weights="{twice: 3, square: 0}", train__metrics="[]")
    (plain, _), (chosen, scores) = logged(tmp_path / "a"), logged(tmp_path / "b")
    assert chosen["loss"] == pytest.approx(3 * plain["loss_twice"])
    assert scores.keys() == {"step", "val_loss", "val_loss_twice"}


def test_one_score_picks_the_best_checkpoints_and_another_stops_the_run(toy, tmp_path):
    keys = {
        "train__monitor": "min:error",
        "train__stop_monitor": "max:loss",
        "train__patience": 3,
        "train__keep_best": 2,
    }
    assert "loss did not improve in 3" in toy(tmp_path, train__keep_last=1, **keys)
    lines = logged(tmp_path, "val_error")
    assert lines[-4] == max(lines, key=lambda line: line["val_loss"])
    best = [line["step"] for line in sorted(lines, key=lambda line: line["val_error"])[:2]]
    assert checkpoint(tmp_path, "best.pt")["step"] == best[0]
    assert {checkpoint(tmp_path, path.name)["step"] for path in tmp_path.rglob("*.pt")} == {*best, lines[-1]["step"]}
    assert "has stopped early" in toy(tmp_path, *AUTO, **keys)


def test_a_run_starts_from_other_weights_and_reports_those_that_differ(toy, tmp_path):
    theirs = {f"module.{name}": value + 1 for name, value in TwoHeads().state_dict().items() if "square" not in name}
    theirs |= {"module.heads.twice.bias": torch.zeros(5), "module.tail.weight": torch.zeros(1)}
    torch.save({"model": theirs}, tmp_path / "theirs.pth")
    printed = toy(tmp_path, train__init_from=tmp_path / "theirs.pth", train__max_steps=1)
    for part in ("heads.twice.bias [5] for [1]", "Missing there: heads.square.weight, ", "Only there: tail.weight"):
        assert part in printed
    assert torch.equal(
        checkpoint(tmp_path, "step_0000000.pt")["net"]["trunk.0.weight"], theirs["module.trunk.0.weight"]
    )
    assert "gives 11 of the model's 11" in toy(
        tmp_path / "b", train__init_from=run_folder(tmp_path), train__max_steps=1
    )


def test_a_negative_seed_is_drawn_recorded_and_found_again(toy, tmp_path):
    keys = {"data__seed": -1, "log__suffix": "x"}
    toy(tmp_path, train__max_steps=2, **keys)
    seed = checkpoint(tmp_path)["config"]["data"]["seed"]
    assert run_folder(tmp_path).name == f"run_{seed}_x"
    assert json.loads((run_folder(tmp_path) / "origin.json").read_text())["drawn_seed"] == seed >= 0
    assert "resumed after step 2" in toy(tmp_path, *AUTO, train__max_steps=3, **keys)
    first = run_folder(tmp_path)
    toy(tmp_path, train__max_steps=2, **keys)
    assert "--resume FOLDER" in toy(tmp_path, *AUTO, status=2, **keys)
    assert "resumed after step 3" in toy(tmp_path, "--resume", first, train__max_steps=4, **keys)


@pytest.mark.slow
def test_ranks_share_a_drawn_seed_and_synchronise_once_for_several_passes(tmp_path):
    script = tmp_path / "counting.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(TROUBLE.parent)!r})\n"
        "import trouble\n"
        "from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook\n"
        "def hook(state, bucket):\n    print('sync')\n    return allreduce_hook(state, bucket)\n"
        "def forward(self, model, batch):\n"
        "    if model.training and not hasattr(self, 'hooked'):\n"
        "        self.hooked = model.register_comm_hook(None, hook)\n"
        "    return model(batch[1])\n"
        "trouble.TroubledTask.forward = forward\n"
        "sys.exit(trouble.main())\n"
    )
    flags = toy_flags(tmp_path, data__seed=-1, train__max_steps=3, train__accumulate=2)
    out, _ = python("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2, script, *flags)
    assert out.count("sync") == 2 * 3  # ranks times steps, each of four passes
    assert checkpoint(tmp_path)["step"] == 3


def test_weights_and_gradients_can_be_watched(toy, tmp_path):
    toy(tmp_path, log__histogram_every=12)
    board = EventAccumulator(str(run_folder(tmp_path)), {"histograms": 0}).Reload()
    for kind in ("weights", "gradients"):
        assert [(event.step, event.histogram_value.num) for event in board.Histograms(f"{kind}/trunk.0.weight")] == [
            (12, 32),
            (24, 32),
        ]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.monitor", "error", "as max:error or min:error"),
        ("train.monitor", "min:eror", "Did you mean 'error'"),
        ("train.metrics", "eror", "Did you mean 'error'"),
        ("train.loss_weights.twise", 2, "Did you mean 'twice'"),
        ("train.loss_weights", "{twice: 0, square: 0}", "nothing would be learned"),
        ("train.optimizers.a.parts", "trunc", "Did you mean 'trunk'"),
        ("train.optimizers.a.base_lr", 1, "has no parts"),
        ("train.optimizers.heads.base_rl", 1, "Did you mean 'base_lr'"),
        ("train.optimizers.heads.base_lr", -1, "heads.base_lr is '-1'"),
        ("train.optimizers.heads.schedule", "step", "for optimizers.heads, the schedule `step` needs decay_epochs"),
        ("train.init_from", "gone.pt", "no such checkpoint"),
    ],
)
def test_a_wrong_choice_is_refused_before_anything_is_written(toy, tmp_path, key, value, message):
    assert message in toy(tmp_path, status=2, **{key: value})
    assert not (tmp_path / "runs").exists()


def test_the_innermost_part_decides_which_optimizer_trains_it(toy, tmp_path):
    toy(tmp_path, train__optimizers="{first: {parts: trunk.0}, rest: {parts: trunk}}", train__max_steps=1)
    stored = checkpoint(tmp_path)["optimizers"]
    assert {name: len(optimizer["state"]) for name, optimizer in stored.items()} == {"heads": 4, "first": 2, "rest": 2}


def test_ignites_composed_and_vector_metrics_and_named_outputs_work(toy, tmp_path, monkeypatch):
    def tenfold(pair):
        return {"y_pred": 10 * pair[0], "y": 10 * pair[1]}

    def metrics(self, *, calibrate):
        error = MeanAbsoluteError(tenfold)
        return {"error": MeanAbsoluteError(), "tenth": error / 10, "both": error * torch.tensor([1.0, 2.0])}

    monkeypatch.setattr("toy_task.ToyTask.metrics", metrics)
    toy(tmp_path, train__max_steps=1)
    (line,) = logged(tmp_path, "val_loss")
    assert [line["val_tenth"], line["val_both_0"] / 10, line["val_both_1"] / 20] == pytest.approx(
        [line["val_error"]] * 3
    )


def test_any_tasks_model_is_compiled_when_that_is_asked_for(toy, tmp_path, monkeypatch):
    graphs, real = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda work, **_: real(work, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    toy(tmp_path, train__compile=True, train__max_steps=1)
    assert graphs


def test_counts_may_be_weights_below_one(toy, tmp_path, monkeypatch):
    toy(tmp_path / "plain", train__max_steps=2)
    losses = ToyTask.losses
    monkeypatch.setattr("trouble.TroubledTask.counts", lambda _, batch: {batch[0]: 0.001 * len(batch[2])})
    monkeypatch.setattr(
        ToyTask, "losses", lambda *given: {name: 0.001 * total for name, total in losses(*given).items()}
    )
    toy(tmp_path / "weighted", train__max_steps=2)
    for weighted, plain in zip(logged(tmp_path / "weighted"), logged(tmp_path / "plain"), strict=True):
        assert weighted == pytest.approx(plain, rel=1e-3)
