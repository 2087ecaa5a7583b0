"""The report, in a real browser."""

import shutil

import numpy as np
import pytest
from running import run_folder
from shapes import TEE
from small_tasks import flags
from synthetic import write_stacks

from unraster.graphs.graph import Graph
from unraster.metrics.differences import mark_curve_differences, mark_scene_differences

MARKUP = "<img src=x onerror=alert(1)>&{{7*7}}"


@pytest.mark.slow
def test_it_shows_each_kind_of_fault_curves_confusion_and_a_slider(cli, opened, trained, molecules, tmp_path):
    rows = next(atoms for atoms in molecules if len(atoms) == 5 and atoms[2, 4] in (6, 7, 8))
    xyz = np.repeat(rows[None], 60, 0)
    xyz[:55, 2, 4] = 6 if rows[2, 4] != 6 else 7
    xyz[0, 0, :2] = 2 * rows[1, :2] - rows[0, :2] + [0.3, 0.9]
    path = write_stacks(tmp_path / f"{MARKUP}.h5", [rows] * 60, xyz=xyz)
    cli("evaluate", trained, path, "--out", tmp_path)
    page = opened(tmp_path)

    assert MARKUP in page.locator("h1").inner_text()
    assert page.locator("#scores div", has_text="exact").inner_text().split() == ["exact", "0.0833"]
    assert page.locator("#curves figure").first.locator("polyline").count() == 2
    assert sorted(map(int, page.locator("#confusion .differs").all_inner_texts())) == [1, 1, 55]
    assert page.locator("#worst figure").count() == 50
    worst = page.locator("#worst figure").first
    assert [worst.locator(f".node.{kind}").count() for kind in ("right", "missed", "extra", "mislabelled")] == [
        3,
        1,
        1,
        1,
    ]
    assert worst.locator(".edge.missed").count() >= worst.locator(".edge.extra").count() == 1
    x, y = (float(worst.locator(".node.mislabelled circle").get_attribute(key)) for key in ("cx", "cy"))
    assert [x / 50 - 0.125, 7.875 - y / 50] == pytest.approx(rows[2, :2], abs=0.25)

    before = worst.locator("svg").screenshot()
    worst.locator("input").fill("0")
    assert [frame.is_visible() for frame in worst.locator("image").all()] == [True] + [False] * 5
    assert worst.locator("svg").screenshot() != before


@pytest.mark.slow
@pytest.mark.parametrize(("task", "sliders"), [("roads", False), ("vessels", True), ("scenes", False)])
def test_every_graph_task_has_its_worst_samples(cli, opened, small_data, tmp_path, task, sliders):
    shutil.copytree(small_data(task), data := tmp_path / "data")
    for file in list(data.glob("*/*_00.*")) if task != "scenes" else ():
        file.rename(file.with_name(MARKUP + file.name[file.name.index(".") :]))
    cli("train", *flags(task, data, tmp_path, train__max_steps=2))
    cli("evaluate", run_folder(tmp_path), data, "--out", tmp_path)
    page = opened(tmp_path)
    assert page.locator("#worst .edge.missed").count() > 0
    assert (page.locator("#worst input").count() > 0) == sliders
    assert task == "scenes" or MARKUP in page.locator("#worst").inner_text()


def test_a_lost_branch_is_missed_and_a_wrong_predicate_is_mislabelled():
    marks = mark_curve_differences(TEE.edge_subgraph(np.array([True, True, False])), TEE, 5).marks
    assert {mark.outcome for mark in marks} == {"right", "missed"}
    assert min(mark.points[:, 1].max() for mark in marks if mark.outcome == "missed") > 25

    def scene(labels, predicate):
        boxes = np.array([[0.0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]])
        return Graph(
            boxes[:, :2],
            np.array(labels),
            np.array([[0, 1]]),
            boxes=boxes,
            edge_labels=np.array([predicate]),
            directed=True,
        )

    marks, labels = mark_scene_differences(scene(["a", "b", "b"], "on"), scene(["a", "b", "c"], "in"))
    assert labels == [("a", "a"), ("b", "b"), ("c", "b")]
    assert [mark.text for mark in marks if mark.outcome == "mislabelled"] == ["b, not c", "on, not in"]
