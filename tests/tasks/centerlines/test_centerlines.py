"""Trained road and vessel models at work."""

import json

import matplotlib.image
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from launching import equal
from running import LEARNING, made_once, on_ranks, python, run_folder
from shapes import (
    UTM,
    apls_score,
    draw_image,
    draw_mask,
    length,
    save,
    save_geotiff,
    save_nifti,
    streets,
    to_map_coordinates,
    train_flags,
)

from unraster.commands import main
from unraster.dataloading.centerlines.synthetic.vessels import random_vessel_tree
from unraster.graphs.coordinates import crs, transforms
from unraster.graphs.formats import read_graph, read_graphs
from unraster.graphs.graph import Graph
from unraster.graphs.topology import label_components
from unraster.tasks.centerlines import tiling

TOWN, TREE = streets(50, 300), random_vessel_tree(np.random.default_rng(54), 64)


def train(folder, recipe, **settings):
    assert (
        main(["train", *train_flags(recipe, folder / "data", folder, train__val_interval=100, **LEARNING, **settings)])
        == 0
    )


@pytest.fixture(scope="module")
def roads(tmp_path_factory):
    def make(folder):
        for seed in range(4):
            save_geotiff(folder / f"data/images/{seed}.tif", draw_image(town := streets(seed, 256), (256, 256), seed))
            save(folder / f"data/graphs/{seed}.json", to_map_coordinates(town))
        train(folder, "roads", train__max_steps=400)

    return run_folder(made_once(tmp_path_factory, "traced-roads", make))


@pytest.fixture(scope="module")
def vessels(tmp_path_factory):
    def make(folder):
        for seed in range(4):
            tree = random_vessel_tree(np.random.default_rng(seed), 64)
            save(folder / f"data/images/{seed}.nii", draw_image(tree, (64,) * 3, seed))
            save(folder / f"data/graphs/{seed}.swc", tree)
        train(folder, "vessels", train__max_steps=400, data__patch_size=20)

    return run_folder(made_once(tmp_path_factory, "traced-vessels", make))


@pytest.fixture
def predict(cli, tmp_path):
    def run(model, image, *more, out="out.json"):
        cli("predict", model, image, "--out", tmp_path / out, "--overwrite", *more)
        return read_graph(tmp_path / out)

    return run


def loops_and_parts(graph):
    parts = len(np.unique(label_components(graph.edges, len(graph.positions))))
    return len(graph.edges) - len(graph.positions) + parts, parts


@given(st.lists(st.integers(1, 700), min_size=2, max_size=3), st.integers(100, 300), st.integers(1, 40))
def test_the_cores_of_tiles_cover_an_image_once_and_windows_share_one_grid(size, core, margin):
    plan = list(tiling.plan_tiles(np.array(size), core, margin, 8))
    assert sum(np.prod(high - low) for _, (low, high), _ in plan) == np.prod(size)
    for _, (low, high), (start, end) in plan:
        assert (low < high).all()
        assert (start % 8 == 0).all()
        assert (start <= np.maximum(low - margin, 0)).all()
        assert (end >= np.minimum(high + margin, size)).all()


@pytest.mark.parametrize(("size", "dtype", "gain"), [(1, np.uint8, 1), (0.4, np.uint16, 8), (1.6, np.float32, 1 / 255)])
def test_roads_come_out_on_the_map_whatever_the_pixel_size_and_depth(predict, roads, tmp_path, size, dtype, gain):
    town = TOWN.map_points(lambda points: (points + 0.5) / size - 0.5, 1 / size)
    image = save_geotiff(
        tmp_path / "a.tif", draw_image(town, (round(300 / size),) * 2).astype(dtype) * dtype(gain), size
    )
    graph = predict(roads, image, out="out.geojson")
    assert graph.attributes == {"source": str(image), "unit": "m", "crs": UTM, "pixel_size": pytest.approx(size, 1e-3)}
    assert apls_score(graph, to_map_coordinates(TOWN)) > 0.8
    assert (graph.lengths.sum(), graph.edge_radii.mean()) == pytest.approx((length(TOWN), 3.5), rel=0.15)
    assert apls_score(predict(roads, image, out="out.p"), town, snap=5 / size) > 0.8


def test_an_image_in_degrees_is_resampled_to_metres_along_each_axis(predict, roads, tmp_path):
    town = TOWN.map_points(lambda points: points * (2, 1))  # at 60 degrees north, a degree of longitude is half as long
    pixels = np.repeat(draw_image(TOWN, (300, 300)), 2, 1)
    graph = predict(roads, save_geotiff(tmp_path / "a.tif", pixels, 9e-6, crs.LON_LAT, (10, 60)))
    truth = town.map_points(lambda points: (points + 0.5) * (9e-6, -9e-6) + (10, 60)).with_attributes(crs=crs.LON_LAT)
    assert apls_score(*transforms.to_common_frame(graph, truth)) > 0.8
    assert graph.lengths.sum() == pytest.approx(length(TOWN), rel=0.1)


def test_a_plain_image_gives_pixels_and_says_what_it_assumed(cli, predict, roads, tmp_path):
    image = save(tmp_path / "a.jpg", draw_image(TOWN, (300, 300))[..., None].repeat(3, 2))
    assert "1 m" in cli("predict", roads, image, "--out", tmp_path / "a.png").err
    picture = matplotlib.image.imread(tmp_path / "a.png")
    assert ((picture[..., 0] > 0.9) & (picture[..., 2] < 0.2)).sum() > 1000
    assert (graph := predict(roads, image)).attributes["unit"] == "pixel"
    assert apls_score(graph, TOWN) > 0.8
    fine = TOWN.map_points(lambda points: 3 * points + 1, 3)
    assert (
        apls_score(
            predict(roads, save(tmp_path / "b.png", draw_image(fine, (900, 900))), "--pixel-size", 1 / 3), fine, 15
        )
        > 0.8
    )


def test_seams_neither_break_nor_double_a_road(predict, roads, tmp_path, monkeypatch):
    # Tiles meet at 64 + 128 n, and these roads run along, across and aslant those lines.
    places = [[0, 191.5], [191.5, 191.5], [511, 191.5], [191.5, 0], [191.5, 511], [400, 400]]
    along_seams = Graph.from_edges(places, [[0, 1], [1, 2], [3, 1], [1, 4], [1, 5]], radii=np.full(6, 3.0))
    for truth in (along_seams, streets(7, 512)):
        image = save_geotiff(tmp_path / "a.tif", draw_image(truth, (512, 512)))
        monkeypatch.setitem(tiling.CORE_SIDE, 2, 1024)
        whole = predict(roads, image)
        monkeypatch.setitem(tiling.CORE_SIDE, 2, 128)
        tiled = predict(roads, image)
        assert loops_and_parts(tiled) == loops_and_parts(whole)
        assert length(tiled) == pytest.approx(length(whole), rel=0.005)
        assert apls_score(tiled, whole) > 0.98
        assert apls_score(tiled, to_map_coordinates(truth)) > 0.8


def test_nothing_is_found_in_nodata_or_in_a_blank_or_tiny_image(predict, roads, tmp_path):
    pixels = draw_image(TOWN, (300, 300))
    pixels[:, 150:] = 255
    graph = predict(roads, save_geotiff(tmp_path / "a.tif", pixels, nodata=255))
    assert 500_135 < graph.points[:, 0].max() < 500_152
    for blank in (np.full((90, 90), 200, np.uint8), np.uint8([[3, 200]])):
        assert len(predict(roads, save(tmp_path / "b.png", blank)).positions) == 0


def test_a_folder_gives_a_file_for_each_image_or_one_for_all(cli, roads, tmp_path):
    images = roads.parents[1] / "data/images"
    cli("predict", roads, images, "--out", tmp_path / "each/{name}.geojson")
    cli("predict", roads, images, "--out", tmp_path / "all.csv")
    assert [graph.attributes["source"] for graph in read_graphs(tmp_path / "all.csv")] == list("0123")
    scored = json.loads(cli("score", tmp_path / "each", images.with_name("graphs"), "--json").out)
    assert scored["apls"] > 0.9


def assert_evaluate_is_predict_and_score(cli, model, data, suffix):
    evaluated = json.loads(cli("evaluate", model, data, "--json").out)
    cli("predict", model, data / "images", "--out", data.with_name("found") / f"{{name}}{suffix}")
    (labels,) = set(data.iterdir()) - {data / "images"}
    scored = json.loads(cli("score", data.with_name("found"), labels, "--json").out)
    shared = evaluated.keys() & scored.keys()
    assert {name for name in evaluated if not name.startswith("loss")} == shared
    assert {name: evaluated[name] for name in shared} == pytest.approx(
        {name: scored[name] for name in shared}, abs=0.005
    )
    return evaluated


@pytest.mark.parametrize("labels", ["graphs", "masks"])
def test_evaluate_gives_what_predict_and_score_give(cli, roads, tmp_path, labels):
    """On an image of several windows, on which the model is often wrong, and on one with no road."""
    for name, (town, side) in {"a": (streets(3, 700), 700), "b": (TOWN.subgraph(TOWN.degrees < 0), 100)}.items():
        pixels = draw_image(town, (side, side))
        pixels[200:260] = 60
        save_geotiff(tmp_path / f"data/images/{name}.tif", pixels, 0.8)
        if labels == "graphs":
            save(tmp_path / f"data/graphs/{name}.json", to_map_coordinates(town, 0.8))
        else:
            save_geotiff(tmp_path / f"data/masks/{name}.tif", draw_mask(town, (side, side)), 0.8)
    assert 0.5 < assert_evaluate_is_predict_and_score(cli, roads, tmp_path / "data", ".geojson")["apls"] < 0.95


@pytest.mark.slow
def test_evaluate_gives_what_predict_and_score_give_for_volumes(cli, vessels, tmp_path):
    tree, affine = random_vessel_tree(np.random.default_rng(9), 96), np.diag([0.8, 0.8, 1.2, 1])
    save_nifti(tmp_path / "data/images/a.nii", draw_image(tree, (96,) * 3), affine)
    save_nifti(tmp_path / "data/masks/a.nii", draw_mask(tree, (96,) * 3), affine)
    assert assert_evaluate_is_predict_and_score(cli, vessels, tmp_path / "data", ".vtp")["apls"] > 0.2


def test_evaluate_scores_whole_images_and_says_how(cli, roads, tmp_path):
    last = json.loads((roads / "metrics.jsonl").read_text().splitlines()[-1])
    found = json.loads(cli("evaluate", roads, "--json", "--out", tmp_path).out)
    assert ("val_apls" in last, "window_apls" in found) == (False, False)
    assert found["apls"] == pytest.approx(last["val_window_apls"], abs=0.02)  # each image is one window here
    scored_on = json.loads((tmp_path / "scores.json").read_text())["scored_on"]
    assert (scored_on["samples"], scored_on["snap"][:1], "held out" in scored_on["data"]) == (1, "5", True)
    assert "true one" in (tmp_path / "report.html").read_text()


def test_what_a_model_cannot_read_is_named_and_does_not_stop_the_rest(cli, roads, tmp_path):
    good = save(tmp_path / "good.png", draw_image(TOWN, (300, 300)))
    bad = {
        "volume": save(tmp_path / "a.nii", np.zeros((9, 9, 9), np.uint8)),
        "data.bands": save_geotiff(tmp_path / "b.tif", np.zeros((5, 9, 9), np.uint16)),
        "Check the unit": save_geotiff(tmp_path / "c.tif", np.zeros((9, 9), np.uint8), 1e-5),
        "no such file": tmp_path / "d.png",
    }
    error = cli("predict", roads, *bad.values(), good, "--out", tmp_path / "out/{name}.json", status=2).err
    for message, path in bad.items():
        assert any(path.name in line and message in line for line in error.splitlines())
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.json"]
    assert "would overwrite the input" in cli("predict", roads, good, "--out", good, "--overwrite", status=2).err


def test_a_pixel_size_that_is_wrong_by_a_thousand_is_refused(cli, roads, tmp_path):
    image = save(tmp_path / "a.png", draw_image(TOWN, (300, 300)))
    message = cli("predict", roads, image, "--out", tmp_path / "a.json", "--pixel-size", 1000, status=2).err
    assert "Check --pixel-size" in message


@pytest.mark.slow
def test_a_volume_comes_out_through_its_affine_with_radii_and_no_seams(predict, vessels, tmp_path, monkeypatch):
    affine = np.array([[0, 0, -1, 5], [1, 0, 0, 60], [0, -1, 0, -20], [0, 0, 0, 1.0]])
    image = save_nifti(tmp_path / "a.nii.gz", draw_image(TREE, (64,) * 3), affine)
    truth, whole = (
        TREE.map_points(lambda points: points @ affine[:3, :3].T + affine[:3, 3]),
        predict(vessels, image, out="out.vtp"),
    )
    assert apls_score(whole, truth, snap=3) > 0.65
    assert whole.radii.max() == pytest.approx(TREE.radii.max(), abs=0.8)
    monkeypatch.setitem(tiling.CORE_SIDE, 3, 16)
    monkeypatch.setitem(tiling._CONTEXT, 3, 2)
    tiled = predict(vessels, image)
    assert loops_and_parts(tiled) == loops_and_parts(whole)
    assert apls_score(tiled, whole, snap=3) > 0.93


@pytest.mark.slow
def test_ranks_share_a_folder_and_give_what_one_process_gives(cli, roads, tmp_path):
    images = roads.parents[1] / "data/images"
    cli("predict", roads, images, "--out", tmp_path / "one.jsonl")
    words = ("-m", "unraster", "predict", roads, images, "--device", "cpu", "--out")
    on_ranks(2, *words[2:], tmp_path / "two.jsonl")
    assert (tmp_path / "two.jsonl").read_text() == (tmp_path / "one.jsonl").read_text()
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2)
    python(*torchrun, *words, tmp_path / "{name}.json")
    assert "".join((tmp_path / f"{n}.json").read_text() for n in range(4)) == (tmp_path / "one.jsonl").read_text()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_resumed_run_ends_with_the_same_bits_whatever_is_cached(cli, roads, tmp_path, ranks):
    def run(name, *more, **settings):
        settings |= {
            "train__max_steps": 40,
            "train__checkpoint_every": 30,
            "data__patches_per_epoch": 120,
            "data__pixel_size": 1.3,
        }
        words = ("train", *train_flags("roads", roads.parents[1] / "data", tmp_path / name, **settings), *more)
        cli(*words) if ranks == 1 else on_ranks(2, *words)
        return torch.load(tmp_path / name / "runs/roads_0/checkpoints/last.pt")

    whole = run("whole")
    resumed = run(
        "resumed",
        "--resume",
        next(tmp_path.glob("whole/runs/*/checkpoints/step_*30.pt")),
        data__cache_mb=0,
        data__num_workers=1,
    )
    assert resumed["step"] == 40
    assert equal(*({key: state[key] for key in ("net", "optimizers", "task")} for state in (whole, resumed)))


def test_no_key_is_ignored_in_prediction(cli, predict, roads, tmp_path):
    fine = TOWN.map_points(lambda points: 3 * points + 1, 3)
    image = save(tmp_path / "a.png", draw_image(fine, (900, 900)))
    assert apls_score(predict(roads, image, "--override", "data.image_pixel_size", 1 / 3), fine, 15) > 0.8
    message = cli(
        "predict", roads, image, "--out", tmp_path / "a.json", "--override", "data.pixel_size", 2, status=2
    ).err
    assert "its weights fix data.pixel_size" in message
