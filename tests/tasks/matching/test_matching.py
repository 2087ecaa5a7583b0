import csv
import json
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from running import LEARNING, logged, run_folder
from scipy import ndimage
from shapes import seeds
from small_tasks import flags, words

from unraster.commands import main
from unraster.configs.loader import load_config
from unraster.configs.matching import PairAugment, PairData
from unraster.dataloading.matching.dataset import Region, TemplateDataset, split_region
from unraster.dataloading.matching.layouts import find_pairs
from unraster.dataloading.matching.pairs import open_pairs
from unraster.dataloading.matching.synthetic import generate_landscape, write_geotiff, write_pairs
from unraster.errors import InputError
from unraster.graphs.coordinates.crs import transform_points
from unraster.graphs.formats import read_graph
from unraster.losses.matching import heat_map_losses, heat_map_stride, locate_peaks
from unraster.models.matching.somatch import correlate
from unraster.runtime.seeding import seed_host
from unraster.tasks.registries import make_task

CORNER = (500_000, 5_300_000)
DATA = PairData(data_path=".", search=40, template=24, sar_range=(-1, 1), optical_range=(-1, 1))
FIELD = (5 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1, 120, 120)), (0, 4, 4))).astype(np.float32)


def dataset(folder, augment=None):
    regions = [Region(pair, pair.low, pair.high) for pair in open_pairs(find_pairs(folder), DATA)]
    return TemplateDataset(regions, DATA, 1, augment)


def mismatch(sample):
    x, y = sample.offsets[0].long()
    return float((sample.search[0, :, y : y + 24, x : x + 24] - sample.template[0]).abs().max())


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    for name in ("sar.tif", "optical.tif"):
        write_geotiff(folder / name, FIELD, CORNER)
    return dataset(folder, PairAugment(mix_bands=0, noise=0))


@given(seeds)
def test_the_template_is_where_its_label_says_under_every_turn_and_flip(twins, seed):
    seed_host(seed)
    assert mismatch(twins[0]) < 1e-4


def test_an_optical_image_on_another_grid_and_in_another_crs_is_read_on_the_radars(tmp_path):
    write_geotiff(tmp_path / "sar.tif", FIELD, CORNER)
    left, top = transform_points(np.array([CORNER], float) + np.array([100, -100]), "EPSG:32632", "EPSG:3035")[0]
    rows, columns = np.indices((240, 240)).reshape(2, -1) + 0.5
    x, y = transform_points(np.stack([left + 4 * columns, top - 4 * rows], 1), "EPSG:3035", "EPSG:32632").T
    finer = ndimage.map_coordinates(FIELD[0], [(CORNER[1] - y) / 10 - 0.5, (x - CORNER[0]) / 10 - 0.5])
    write_geotiff(tmp_path / "optical.tif", finer.reshape(1, 240, 240), (left, top), 4, "EPSG:3035")
    samples = dataset(tmp_path)
    for seed in range(5):
        seed_host(seed)
        assert mismatch(samples[0]) < 0.02


def test_somatchs_folders_are_sampled_at_their_points_and_sen12ms_is_found(tmp_path):
    write_geotiff(tmp_path / "PRISM/Rome/PSM_1/a_3035.tif", FIELD, CORNER)
    write_geotiff(tmp_path / "TSX/Rome/dims_1/a/b/IMAGEDATA/b_3035.tif", FIELD, CORNER)
    point = {"geometry": {"type": "Point", "coordinates": [CORNER[0] + 705, CORNER[1] - 305]}}
    (tmp_path / "PRISM/Rome/Rome_geometry.geojson").write_text(json.dumps({"features": [point]}))
    (location,) = dataset(tmp_path)[0].locations
    assert (location.pair.files.group, location.centre.tolist()) == ("Rome", [69.5, 29.5])
    for sensor in ("s1", "s2"):
        write_geotiff(tmp_path / f"sen/ROIs1_spring/{sensor}_7/ROIs1_spring_{sensor}_7_p30.tif", FIELD, CORNER)
    assert mismatch(dataset(tmp_path / "sen")[0]) == 0


def test_a_lone_pair_is_split_without_overlap_and_nodata_is_avoided(tmp_path):
    write_geotiff(tmp_path / "sar.tif", np.where(np.arange(120)[:, None] < 60, np.nan, FIELD), CORNER)
    write_geotiff(tmp_path / "optical.tif", FIELD, CORNER)
    locations = [dataset(tmp_path)[0].locations[0] for _ in range(10)]
    assert min(location.centre[1] for location in locations) > 75
    (train,), (val,) = split_region(Region(pair := locations[0].pair, pair.low, pair.high), DATA)
    assert (train.high[0], val.low[0]) == (80, 80)


def test_all_pairs_at_fault_are_listed(cli, tmp_path):
    write_pairs(tmp_path, 4, 0)
    (tmp_path / "sar/0.tif").write_text("no image")
    write_geotiff(tmp_path / "optical/2.tif", FIELD, (0, 0))
    message = cli("train", *flags("matching", tmp_path, tmp_path), status=2).err
    assert "0.tif cannot be read" in message
    assert "2.tif share 0 x 0 pixels" in message


def test_correlation_by_fft_is_the_sliding_product():
    search, template = torch.randn(2, 3, 11, 11), torch.randn(2, 3, 4, 4)
    direct = torch.nn.functional.conv2d(search.flatten(0, 1)[None], template, groups=2)[0] / 16
    torch.testing.assert_close(correlate(search, template), direct)


def test_a_peak_between_cells_is_the_least_loss_and_is_read_back():
    logits = torch.full((1, 5, 5), -30.0)
    logits[0, 3, 1:3] = 0
    assert locate_peaks(logits, 2)[0].tolist() == [[3, 6]]
    losses = heat_map_losses(logits, torch.tensor([[1.5, 3.0]]))
    assert [losses[name].item() for name in ("cross_entropy", "mse")] == pytest.approx([np.log(2), 0.25])


@pytest.fixture(scope="module")
def matcher(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("matcher")
    keys = {
        "train__max_steps": 250,
        "data__samples": 400,
        "data__max_val_samples": 100,
        "data__search": 52,
        "data__template": 36,
    }
    assert main(["train", *flags("matching", small_data("matching"), folder, LEARNING, **keys)]) == 0
    write_misplaced(folder, *generate_landscape(np.random.default_rng(9)))
    return folder


def write_misplaced(folder, sar, optical):
    write_geotiff(folder / "sar.tif", sar.astype(np.float32), CORNER)
    write_geotiff(folder / "optical.tif", optical.astype(np.uint8), (CORNER[0] + 50, CORNER[1] + 30))


def tie_points(cli, matcher, pair, out, *more):
    cli("predict", run_folder(matcher), pair / "sar.tif", pair / "optical.tif", "--out", out, "--overwrite", *more)
    return {name: np.array(values, float) for name, *values in zip(*csv.reader(out.open()), strict=True)}


@pytest.mark.slow
def test_it_learns_to_match_and_finds_by_how_much_an_image_is_misplaced(cli, matcher, tmp_path):
    assert logged(matcher, "val_within")[-1]["val_within"] > 0.8
    columns = tie_points(cli, matcher, matcher, tmp_path / "a.csv")
    offsets = [np.median(columns[f"sar_{axis}"] - columns[f"optical_{axis}"]) for axis in "xy"]
    assert offsets == pytest.approx([-50, -30], abs=4)
    assert np.median(np.abs(columns["sar_column"] - columns["optical_column"])) < 1
    cli("predict", run_folder(matcher), matcher / "sar.tif", matcher / "optical.tif", "--out", tmp_path / "a.json")
    graph = read_graph(tmp_path / "a.json")
    assert np.median(np.diff(graph.positions[graph.edges], axis=1), 0)[0] == pytest.approx(offsets, abs=0.1)


@pytest.mark.slow
def test_further_runs_on_its_results_learn_to_drop_wrong_matches(cli, matcher, tmp_path):
    write_pairs(tmp_path / "other", 5, 1)
    cli(
        "evaluate",
        run_folder(matcher),
        tmp_path / "other",
        "--out",
        tmp_path / "results",
        "--save-outputs",
        "--override",
        "data.max_val_samples",
        1000,
        "data.val_batch_size",
        50,
    )

    sar, optical = generate_landscape(random := np.random.default_rng(9))
    sar[:, :130] = 0.1 * random.gamma(4, 1 / 4, sar[:, :130].shape)  # a sea, on which nothing can be matched
    optical[:, :130] = random.normal(125, 6, optical[:, :130].shape)
    write_misplaced(tmp_path, sar, optical)

    def wrong(*more):
        columns = tie_points(cli, matcher, tmp_path, tmp_path / "a.csv", "--override", "output.spacing", 12, *more)
        assert len(columns["score"]) > 100
        return (np.hypot(columns["shift_x"] + 5, columns["shift_y"] - 3) > 2).mean()

    unfiltered = wrong()
    for task, keys in (("outliers", {}), ("goodness", {"model__sensor": "optical"})):
        keys |= {"train__max_steps": 150, "train__base_lr": 0.005, "data__batch_size": 16, "data__val_batch_size": 50}
        cli("train", *flags(task, tmp_path / "results", tmp_path / task, LEARNING, **keys))
        assert logged(tmp_path / task, "val_f1")[-1]["val_f1"] > 0.8
        assert wrong(f"output.{task}", run_folder(tmp_path / task)) < 0.7 * unfiltered
    cli("predict", run_folder(tmp_path / "outliers"), tmp_path / "results", "--out", tmp_path / "chances.csv")
    assert len((tmp_path / "chances.csv").read_text().splitlines()) == 1001


def test_a_pair_that_is_named_for_validation_is_not_trained_on(small_data):
    data = small_data("matching")
    first, *others = (pair.group for pair in find_pairs(data))
    keys = words({"data.data_path": data, "data.val_path": data, "data.val_names": first})
    train, val, _ = make_task(load_config(["matching"], keys), torch.device("cpu")).split_regions()
    assert [[region.pair.files.group for region in side] for side in (train, val)] == [others, [first]]


USER_MODELS = """
import torch
from torch import nn
from torch.nn import functional

from unraster.configs.schema import ModelConfig
from unraster.models.matching import GoodnessModel, MatcherModel, OutlierModel


class TinyMatcher(MatcherModel):
    class Config(MatcherModel.Config):
        cells: int = 5

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.head = nn.Linear(4 * (spec.sar_channels + spec.optical_channels), config.cells**2)

    def forward(self, search, template):
        pooled = torch.cat([functional.adaptive_avg_pool2d(images, 2) for images in (search, template)], 1)
        return self.head(pooled.flatten(1)).unflatten(1, (self.config.cells, -1))


class TinyFilter:
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.conv = nn.Conv2d(spec.channels, 1, 3)

    def forward(self, inputs):
        return self.conv(inputs)[:, 0]


class TinyGoodness(TinyFilter, GoodnessModel):
    pass


class TinyOutliers(TinyFilter, OutlierModel):
    pass


class WithoutSensor(TinyGoodness):
    Config = ModelConfig
"""


@pytest.fixture(scope="module")
def user_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny_matching_models.py"
    path.write_text(USER_MODELS)
    return path


def first_pair(small_data):
    return [small_data("matching") / sensor / "0.tif" for sensor in ("sar", "optical")]


def train_filter(cli, small_data, task, folder, keys, status=0):
    keys = keys | {"data.data_path": small_data(task), "train.save_path": folder, "train.max_steps": 2}
    return cli("train", "--config", task, "--device", "cpu", "--override", *words(keys), status=status)


def test_a_matcher_from_a_users_file_trains_evaluates_and_predicts(cli, small_data, user_file, tmp_path):
    name = f"{user_file}:TinyMatcher"
    keys = {"model.name": name, "model.cells": 4, "train.max_steps": 2, "train.precision": "bf16"}
    cli("train", *flags("matching", small_data("matching"), tmp_path, keys))
    run, trusted = run_folder(tmp_path), ["--override", "model.name", name]
    assert "never makes a file run" in cli("evaluate", run, status=2).err
    assert json.loads(cli("evaluate", run, "--json", *trusted).out)["error"] > 0
    cli("predict", run, *first_pair(small_data), "--out", tmp_path / "a.csv", *trusted)
    shifts = [float(row["shift_x"]) for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())]
    assert 0 < np.abs(shifts).max() <= 6

    train_filter(cli, small_data, "outliers", tmp_path / "filter", {})
    more = ["--out", tmp_path / "b.csv", *trusted, "output.outliers", run_folder(tmp_path / "filter")]
    assert "a matcher of other sizes" in cli("predict", run, *first_pair(small_data), *more, status=2).err


def test_the_cells_of_any_heat_map_span_all_offsets():
    for cells in (2, 4, 17):
        logits = torch.full((1, cells, cells), -50.0)
        logits[0, 0, -1] = 0
        offsets, _ = locate_peaks(logits, heat_map_stride(logits, DATA))
        assert offsets[0].tolist() == pytest.approx([16, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("task", "model", "keys"), [("goodness", "TinyGoodness", {"model.sensor": "sar"}), ("outliers", "TinyOutliers", {})]
)
def test_a_filter_from_a_users_file_works_alone_but_no_matcher_imports_it(
    cli, small_data, user_file, tmp_path, monkeypatch, task, model, keys
):
    name = f"{user_file}:{model}"
    train_filter(cli, small_data, task, tmp_path, keys | {"model.name": name})
    run, trusted = run_folder(tmp_path), ["--override", "model.name", name]
    assert 0 <= json.loads(cli("evaluate", run, "--json", *trusted).out)["accuracy"] <= 1
    cli("predict", run, small_data(task), "--out", tmp_path / "probs.csv", *trusted)
    assert len((tmp_path / "probs.csv").read_text().splitlines()) == 121

    monkeypatch.delitem(sys.modules, user_file.stem)
    matcher = run_folder(small_data(task).parent)
    more = ["--out", tmp_path / "a.csv", "--override", f"output.{task}", run]
    message = cli("predict", matcher, *first_pair(small_data), *more, status=2).err
    assert f"output.{task}: {run} needs '{name}'" in message
    assert user_file.stem not in sys.modules


def test_a_goodness_model_must_have_a_sensor(cli, small_data, user_file, tmp_path):
    keys = {"model.name": f"{user_file}:WithoutSensor"}
    assert "GoodnessModel.Config" in train_filter(cli, small_data, "goodness", tmp_path, keys, status=2).err


@pytest.mark.parametrize(
    ("task", "name"), [("matching", "outliers"), ("outliers", "goodness"), ("goodness", "correlation")]
)
def test_a_task_takes_only_its_own_kind_of_model(task, name):
    with pytest.raises(InputError, match="not registered"):
        load_config([task], ["data.data_path", ".", "model.name", name])
