import json
import shutil

import matplotlib.image
import numpy as np
import pytest
import torch
from afm_results import assert_finds, predict_graphs
from running import checkpoint
from synthetic import SLICES, random_molecules, render, write_stacks


def test_a_lone_checkpoint_turns_unlabelled_stacks_into_molecules(cli, trained, molecules, tmp_path):
    model = shutil.copy(trained / "checkpoints" / "best.pt", tmp_path / "model.pt")
    path = write_stacks(tmp_path / "scan.h5", molecules, xyz=None)
    for index, (graph, rows) in enumerate(zip(predict_graphs(cli, model, path), molecules, strict=True)):
        assert_finds(graph, rows)
        assert graph.graph == {"source": str(path), "index": index, "unit": "angstrom"}
        assert max(node["pos"][2] for node in graph.nodes.values()) == 0
        assert all(0.2 <= item["score"] <= 1 for item in (*graph.nodes.values(), *graph.edges.values()))


@pytest.mark.parametrize(
    ("shape", "spacing", "origin"),
    [
        ((32, 32), (0.25, 0.25), (100, -20)),
        ((75, 57), (0.25, 0.25), (95, -23)),
        ((64, 100), (0.125, 0.08), (100, -20)),
        ((32, 32), (-0.25, 0.25), (107.75, -20)),
    ],
)
def test_positions_are_in_the_frame_of_the_scan_window(cli, trained, molecules, tmp_path, shape, spacing, origin):
    rows = molecules[0] + [100, -20, 0, 0, 0]
    (graph,) = predict_graphs(cli, trained, write_stacks(tmp_path / "a.h5", [rows], shape, spacing, origin))
    assert_finds(graph, rows)


@pytest.mark.parametrize("side", [3, 18])
def test_a_crowded_scan_is_not_cut_off_at_the_number_of_queries(cli, trained, molecules, tmp_path, side):
    rows = next(each for each in molecules if len(each) == 5)
    chains = [rows + np.array([8 * i, 8 * j, 0, 0, 0]) for i in range(side) for j in range(side)]
    tile = render(rows)[None, None]
    path = write_stacks(tmp_path / "a.h5", [rows], (32 * side,) * 2, x=np.tile(tile, (1, 1, side, side, 1)), xyz=None)
    (graph,) = predict_graphs(cli, trained, path)
    assert_finds(graph, *chains, tolerance=0.35)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".xyz", ".sdf", ".png"])
def test_a_blank_scan_gives_an_empty_graph(cli, trained, tmp_path, suffix):
    path = write_stacks(tmp_path / "a.h5", random_molecules(1), x=np.full((1, 1, 32, 32, SLICES), -4.2, np.float32))
    assert len(predict_graphs(cli, trained, path)[0]) == 0
    assert "Nothing was found in 1" in cli("predict", trained, path, "--out", tmp_path / f"blank{suffix}").err
    assert (tmp_path / f"blank{suffix}").stat().st_size > 0


def test_a_larger_scan_in_the_file_changes_no_other_prediction(cli, trained, molecules, tmp_path):
    windows = np.float32([[[0, 0, 7], [side, side, 6.5]] for side in (7.75, 15.5, 7.75)])
    mixed = predict_graphs(cli, trained, write_stacks(tmp_path / "mixed.h5", molecules[:3], sw=windows))
    even = predict_graphs(cli, trained, write_stacks(tmp_path / "even.h5", molecules[:3]))
    for index in (0, 2):
        one, other = ([node["pos"] for node in graphs[index].nodes.values()] for graphs in (mixed, even))
        assert np.array(one) == pytest.approx(np.array(other), abs=1e-3)


def test_inputs_and_indices_keep_their_order(cli, trained, stacks, molecules, tmp_path):
    other = write_stacks(tmp_path / "other.h5", molecules[::-1])
    cli("predict", trained, other, stacks, "--index", 9, 2, "--out", tmp_path / "new" / "g.JSON")
    graphs = [json.loads(path.read_text())["graph"] for path in sorted((tmp_path / "new").iterdir())]
    assert [(graph["source"], graph["index"]) for graph in graphs] == [
        (str(p), n) for p in (other, stacks) for n in (9, 2)
    ]


def test_the_overlay_has_x_to_the_right_and_y_up(cli, trained, molecules, tmp_path):
    rows = next(each for each in molecules if list(each[:, 4]).count(8) == 1) + np.array([8, 0, 0, 0, 0])
    cli("predict", trained, write_stacks(tmp_path / "a.h5", [rows], (64, 48)), "--out", tmp_path / "a.png")
    picture = matplotlib.image.imread(tmp_path / "a.png")
    row, column = np.argwhere((picture[..., 0] > 0.9) & (picture[..., 1] < 0.3)).mean(0)  # oxygen is red
    place = np.array([column / picture.shape[1] * 16, (1 - row / picture.shape[0]) * 12]) - 0.125
    assert place == pytest.approx(rows[rows[:, 4] == 8][0, :2], abs=0.25)


def test_pixel_size_is_asked_for_where_it_cannot_be_known(cli, trained, molecules, tmp_path):
    path = write_stacks(tmp_path / "a.h5", molecules[:1], (64, 64), (0.125, 0.125), sw=None, xyz=None)
    assert "--pixel-size" in cli("predict", trained, path, "--out", tmp_path / "a.json", status=2).err
    assert_finds(predict_graphs(cli, trained, path, "--pixel-size", 0.125)[0], molecules[0])


def test_bad_input_leaves_an_earlier_result_whole(cli, trained, stacks, molecules, tmp_path):
    out = tmp_path / "out" / "a.jsonl"
    out.parent.mkdir()
    out.write_text("earlier")
    nan = write_stacks(tmp_path / "nan.h5", molecules[:2], x=np.full((2, 1, 32, 32, SLICES), np.nan))
    few = write_stacks(tmp_path / "few.h5", molecules[:2], x=np.zeros((2, 1, 32, 32, 2)))
    for words, message in [
        ([nan, "--out", out], "nan.h5: x has NaN"),
        ([few, "--out", out], "2 height(s), and the model needs a series of about 6"),
        ([stacks, "--out", out, "--index", 24], "takes 0 to 23"),
        ([stacks, "--out", out, "--pixel-size", 0.1], "contradicts"),
        ([stacks, "--out", out, "--override", "data.element_groups", "[H, O, N, C, F]"], "in that order"),
        ([stacks, "--out", out, "--override", "model.layers", 2], "leave them out"),
        ([stacks, "--out", out.with_suffix(".pdb")], ".sdf"),
        ([stacks, "--out", out / "below.jsonl"], "a file, and not a folder"),
    ]:
        assert message in cli("predict", trained, *words, "--overwrite", status=2).err
    assert [path.read_text() for path in out.parent.iterdir()] == ["earlier"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_bad_checkpoint_is_refused_and_never_run(cli, trained, stacks, tmp_path):
    good = (trained / "checkpoints" / "best.pt").read_bytes()
    (tmp_path / "cut.pt").write_bytes(good[:-500])
    (tmp_path / "flipped.pt").write_bytes(
        good[:200000] + bytes(byte ^ 1 for byte in good[200000:200400]) + good[200400:]
    )
    stored = checkpoint(trained.parents[1])
    torch.save(stored | {"extra": Trap(tmp_path / "sprung")}, tmp_path / "trap.pt")
    torch.save(stored | {"format_version": 99}, tmp_path / "future.pt")
    torch.save({"net": {}}, tmp_path / "foreign.pt")
    messages = {
        "cut": "damaged",
        "flipped": "damaged",
        "trap": "not a checkpoint",
        "future": "Upgrade",
        "foreign": "not written",
    }
    for name, message in messages.items():
        assert message in cli("predict", tmp_path / f"{name}.pt", stacks, "--out", tmp_path / "a.jsonl", status=2).err
    assert not (tmp_path / "sprung").exists()


def test_evaluate_and_predict_use_the_stored_thresholds(cli, trained, stacks, molecules, tmp_path):
    stored = checkpoint(trained.parents[1])
    stored["task"]["thresholds"]["edge"] = 1.1
    torch.save(stored, tmp_path / "strict.pt")
    scores = json.loads(cli("evaluate", tmp_path / "strict.pt", stacks, "--json").out)
    assert (scores["node_f1"], scores["edge_f1"]) == (1, 0)
    (graph,) = predict_graphs(cli, tmp_path / "strict.pt", write_stacks(tmp_path / "a.h5", molecules[:1]))
    assert (len(graph), len(graph.edges)) == (len(molecules[0]), 0)


def test_evaluate_without_data_scores_the_validation_set(cli, trained):
    assert json.loads(cli("evaluate", trained, "--json").out)["quality"] == pytest.approx(
        checkpoint(trained.parents[1])["best"], abs=0.002
    )


def test_evaluate_gives_what_predict_and_score_give(cli, trained, tmp_path):
    molecules = random_molecules(12, seed=7)
    shown = [*molecules[:9], *molecules[:3]]  # so that some are wrong
    path = write_stacks(tmp_path / "a.h5", molecules, x=np.stack([render(rows) for rows in shown])[:, None])
    printed = cli("evaluate", trained, path, "--json", "--out", tmp_path, "--save-outputs")
    assert f"Scored on 12 samples of {path}; match radius 0.35 angstrom; required depth 0.8" in printed.err
    cli("predict", trained, path, "--out", tmp_path / "a.jsonl")
    scored = json.loads(cli("score", tmp_path / "a.jsonl", tmp_path / "outputs_true.jsonl", "--json").out)
    evaluated = {name: value for name, value in json.loads(printed.out).items() if not name.startswith("loss")}
    assert evaluated == pytest.approx({name: scored[name] for name in evaluated}, abs=0.005)
    assert evaluated["exact"] < 1


def test_a_run_says_what_its_validation_scores_are_of(trained, stacks):
    assert f"Scored on 24 samples of {stacks}, which is the training data;" in (trained / "train.log").read_text()
    assert json.loads((trained / "validation.json").read_text())["match radius"] == "0.35 angstrom"
