"""No command replaces a file unasked, and `predict` gets through many inputs of which some are bad."""

import json
import os
import resource
import signal
import stat

import numpy as np
import pytest
from launching import Launch
from running import contents, on_ranks, run_folder, train_flags
from shapes import TEE, save
from small_tasks import flags
from synthetic import SLICES, render, write_stacks

import unraster
from unraster.graphs.formats import read_graph, read_graphs
from unraster.runtime.files import write_bytes


@pytest.mark.parametrize(
    ("words", "taken"),
    [
        ("predict MODEL STACKS --out a.jsonl", "a.jsonl"),
        ("predict MODEL STACKS --out {name}.xyz", "stacks_23.xyz"),
        ("predict MODEL STACKS --index 0 --out a.png", "a.png"),
        ("evaluate MODEL STACKS --out .", "report.html"),
        ("evaluate MODEL STACKS --out . --save-outputs", "outputs_true.jsonl"),
        ("convert GRAPH --out a.geojson", "a.geojson"),
        ("init STACKS", "config.yaml"),
        ("check --config afm --override data.data_path STACKS data.batch_size 2", "check.png"),
        ("export MODEL --out a.pt", "a.pt"),
    ],
)
def test_a_file_is_replaced_only_with_overwrite(cli, trained, stacks, tmp_path, monkeypatch, words, taken):
    named = {"MODEL": trained, "STACKS": stacks, "GRAPH": save(tmp_path / "in/a.json", TEE)}
    words = [named.get(word, word) for word in words.split()]
    monkeypatch.chdir(tmp_path)
    (tmp_path / taken).write_text("mine")
    before = contents(tmp_path)
    assert f"{taken} exists already. Give --overwrite" in cli(*words, status=2).err
    assert contents(tmp_path) == before
    cli(*words, "--overwrite")
    assert (tmp_path / taken).read_bytes() != b"mine"


@pytest.mark.parametrize("words", ["export gone.pt --out a.onnx", "evaluate gone.pt --out .", "demo --out ."])
def test_that_a_file_exists_is_said_before_any_work(cli, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    for name in ("a.onnx", "scores.json"):
        (tmp_path / name).touch()
    assert "--overwrite" in cli(*words.split(), status=2).err
    assert len(list(tmp_path.iterdir())) == 2


def test_not_even_overwrite_replaces_the_other_half_of_an_input(cli, tmp_path):
    (tmp_path / "nodes.csv").write_text("id;pos_x;pos_y;pos_z\n0;0;0;0\n1;3;4;0\n")
    (edges := tmp_path / "edges.csv").write_text("id;node1id;node2id\n0;0;1\n")
    assert "the input" in cli("convert", tmp_path / "nodes.csv", "--out", edges, "--overwrite", status=2).err


def test_python_replaces_a_file_as_open_does(tmp_path):
    (tmp_path / "a.json").write_text("mine")
    unraster.Graph.from_edges(TEE.positions, TEE.edges).save(tmp_path / "a.json")
    assert len(read_graph(tmp_path / "a.json").edges) == 3


def test_a_replaced_file_keeps_its_mode_and_its_links_and_what_a_kill_left_is_removed(tmp_path):
    (private := tmp_path / "private.json").touch(0o600)
    (link := tmp_path / "link.json").symlink_to(private)
    (tmp_path / ".private.json.4321.tmp").touch()
    write_bytes(link, b"new")
    assert (link.is_symlink(), private.read_bytes(), stat.S_IMODE(private.stat().st_mode)) == (True, b"new", 0o600)
    assert sorted(tmp_path.iterdir()) == [link, private]


@pytest.fixture
def scans(molecules, tmp_path):
    """A folder of five files, of which 1 has a bad header and 3 bad pixels."""
    (folder := tmp_path / "scans").mkdir()
    for number in range(5):
        write_stacks(folder / f"{number}.h5", molecules[number : number + 1])
    (folder / "1.h5").write_text("cut")
    write_stacks(folder / "3.h5", molecules[:1], x=np.full((1, 1, 32, 32, SLICES), np.nan))
    return folder


@pytest.mark.parametrize("out", ["{name}.json", "all.jsonl"])
def test_predict_goes_on_past_bad_inputs_and_is_continued(cli, trained, scans, molecules, tmp_path, out):
    def predicted(name):
        return [graph for path in sorted((tmp_path / name).iterdir()) for graph in read_graphs(path)]

    words = ["predict", trained, scans, "--out", tmp_path / "found" / out]
    *_, first, second = cli(*words, status=2).err.splitlines()
    assert ("1.h5" in first, "3.h5" in second, len(predicted("found"))) == (True, True, 3)

    for number in (1, 3):
        write_stacks(scans / f"{number}.h5", molecules[number : number + 1])
    assert "--skip-existing" in cli(*words, status=2).err
    assert "Skipped 3" in cli(*words, "--skip-existing").err
    cli(*words[:-1], tmp_path / "whole" / out)
    for found, whole in zip(predicted("found"), predicted("whole"), strict=True):
        assert (found.attributes, found.positions.tolist()) == (whole.attributes, whole.positions.tolist())


def test_a_file_is_not_continued_from_another_working_folder(cli, trained, scans, tmp_path, monkeypatch):
    monkeypatch.chdir(scans)
    cli("predict", trained, "0.h5", "--out", tmp_path / "a.jsonl")
    monkeypatch.chdir(tmp_path)
    assert "working folder" in cli("predict", trained, scans, "--out", "a.jsonl", "--skip-existing", status=2).err


def test_one_bad_stack_does_not_cost_a_file_its_others(cli, trained, molecules, tmp_path):
    pixels = np.stack([render(rows) for rows in molecules[:4]])[:, None]
    pixels[2, 0, 5, 5] = np.nan
    path = write_stacks(tmp_path / "a.h5", molecules[:4], x=pixels)
    assert "NaN" in cli("predict", trained, path, "--out", tmp_path / "a.jsonl", status=2).err
    assert [graph.attributes["index"] for graph in read_graphs(tmp_path / "a.jsonl")] == [0, 1, 3]


@pytest.mark.parametrize(("out", "message"), [("a.json", "{name}"), ("a.sdf", "cannot tell")])
def test_skipping_is_refused_where_it_could_skip_the_wrong_input(cli, trained, scans, tmp_path, out, message):
    assert "--skip-existing" not in cli("predict", trained, scans, "--out", tmp_path / out, status=2).err
    assert message in cli("predict", trained, scans, "--out", tmp_path / out, "--skip-existing", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "pattern", "out"),
    [
        ("scenes", "images/*", "{name}.json"),
        ("audio", "**/*.[wof][agl][vga]*", "all.jsonl"),
        ("grasps", "**/*.npz", "{name}.json"),
        ("multitask", "images/*", "maps"),
    ],
)
def test_every_task_goes_on_past_a_bad_input(cli, small_data, tmp_path, task, pattern, out):
    cli("train", *flags(task, small_data(task), tmp_path, train__max_steps=1, train__validation="never"))
    first, second = sorted(small_data(task).glob(pattern))[:2]
    (bad := tmp_path / f"bad{first.suffix}").write_text("cut")
    words = ["predict", run_folder(tmp_path), "--out", tmp_path / "found" / out]
    assert bad.name in cli(*words, bad, first, status=2).err.splitlines()[-1]
    before = contents(tmp_path / "found")
    assert "--overwrite" in cli(*words, first, second, status=2).err
    assert contents(tmp_path / "found") == before != {}
    assert "Skipped" in cli(*words, first, second, "--skip-existing").err
    assert sum(map(len, contents(tmp_path / "found").values())) > sum(map(len, before.values()))


@pytest.mark.slow
def test_two_ranks_name_the_bad_inputs_of_both(cli, trained, scans, tmp_path):
    cli("predict", trained, scans, "--out", tmp_path / "one.jsonl", status=2)
    on_ranks(2, "predict", trained, scans, "--out", tmp_path / "two.jsonl", status=2)
    assert (tmp_path / "two.jsonl").read_text() == (tmp_path / "one.jsonl").read_text()


def test_a_folder_needs_far_fewer_open_files_than_it_has_files(cli, trained, molecules, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    one = write_stacks(tmp_path / "one.h5", molecules[:1]).read_bytes()
    for number in range(400):
        (folder / f"{number}.h5").write_bytes(one)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))  # noqa: PTH208
    try:
        cli("predict", trained, folder, "--out", tmp_path / "a.jsonl")
        assert json.loads(cli("evaluate", trained, folder, "--json").out)["node_f1"] == 1
        cli("train", *train_flags(folder, tmp_path, train__max_steps=1, data__val_path=tmp_path / "one.h5"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(read_graphs(tmp_path / "a.jsonl")) == 400


@pytest.mark.slow
def test_a_terminated_command_leaves_no_partial_file(trained, stacks, tmp_path):
    words = ["-m", "unraster", "predict", trained, *[stacks] * 500, "--out", tmp_path / "a.jsonl"]
    with Launch("plain", 1, words) as launch:
        launch.until(lambda: list(tmp_path.iterdir()))
        launch.send("launcher", signal.SIGTERM)
        assert launch.wait() == 143
    assert not list(tmp_path.iterdir())
