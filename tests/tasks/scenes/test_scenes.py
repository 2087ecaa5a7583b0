import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from running import LEARNING, run_folder
from shapes import save, train_flags

from unraster.commands import main
from unraster.configs.encoders import EncoderConfig
from unraster.configs.scenes import SceneAugment
from unraster.dataloading.scenes.dataset import SceneDataset
from unraster.dataloading.scenes.files import Scene, read_scenes
from unraster.dataloading.scenes.synthetic import write_scenes
from unraster.dataloading.scenes.vocabulary import Vocabulary, find_mirror_indices
from unraster.graphs.formats import read_graph, read_graphs
from unraster.graphs.graph import Graph
from unraster.metrics.box_map import iou
from unraster.models.common.timm_backbones import build_encoder

SMALL = {"model__backbone": "null", "model__widths": "[24, 32]", "model__blocks": "[1, 1]", "model__queries": 12}
SMALL |= {"model__token_width": 32, "model__layers": 1, "data__image_size": 128, "data__batch_size": 4}


def genome_object(number, name, x, y=10, **more):
    return {"object_id": number, "names": [name], "x": x, "y": y, "w": 20, "h": 30, **more}


def genome(folder, objects, relationships, size=(120, 60)):
    save(folder / "images/7.png", np.zeros(size[::-1], np.uint8))
    save(folder / "objects.json", [{"image_id": 7, "objects": objects}])
    save(folder / "relationships.json", [{"image_id": 7, "relationships": relationships}])
    return folder


def pair(predicate, side=1):
    places = np.array([[50.0, 20], [50 + 30 * side, 20]])
    boxes = np.concatenate([places - 9, places + 9], 1)
    return Graph(
        places, np.array(["a", "b"]), np.array([[0, 1]]), boxes=boxes, edge_labels=np.array([predicate]), directed=True
    )


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("shapes"), 4, 0)
    return folder


@pytest.fixture(scope="module")
def overfitted(shapes, tmp_path_factory):
    keys = {"augment__mirror": "false", "augment__scale": 0, "train__base_lr": 0.01, "train__val_interval": 1000}
    keys |= {"data__val_path": shapes, "train__max_steps": 250, "train__warmup_epochs": 20}
    folder = tmp_path_factory.mktemp("overfitted")
    assert main(["train", *train_flags("scenes", shapes, folder, **SMALL | keys | LEARNING)]) == 0
    return run_folder(folder)


def test_visual_genome_is_read_with_its_quirks(tmp_path):
    man, hat = genome_object(1, "Man", 0, merged_object_ids=[9]), genome_object(2, "hat", 40)
    inline = {"object_id": 5, "name": "dog", "x": 80, "y": 0, "w": 10, "h": 10}
    related = [(man, "WEARS", hat), (genome_object(9, "guy", 1), "wears ", hat), (inline, "near", man)]
    genome(tmp_path, [man, hat], [{"subject": one, "predicate": name, "object": other} for one, name, other in related])
    graph = read_graph(tmp_path / "relationships.json")
    assert (graph.labels.tolist(), graph.directed) == (["man", "hat", "dog"], True)
    assert (graph.edges.tolist(), graph.edge_labels.tolist()) == ([[0, 1], [2, 0]], ["wears", "near"])
    assert (graph.boxes[1].tolist(), graph.positions[1].tolist()) == ([39.5, 9.5, 59.5, 39.5], [49.5, 24.5])


@pytest.mark.parametrize(
    ("spoil", "named", "message"),
    [
        (lambda folder: (folder / "relationships.json").unlink(), "relationships.json", "missing"),
        (lambda folder: (folder / "images/7.png").rename(folder / "images/8.png"), "objects.json", "image 7"),
        (lambda folder: (folder / "images/7.png").write_text("?"), "7.png", "cannot be read"),
        (
            lambda folder: save(folder / "image_data.json", [{"image_id": 7, "width": 240, "height": 120}]),
            "7.png",
            "240 x 120",
        ),
        (lambda folder: save(folder / "images/7.png", np.zeros((120, 60), np.uint8)), "7.png", "swapped"),
        (lambda folder: save(folder / "images/7.png", np.zeros((12, 12), np.uint8)), "7.png", "lie off"),
        (
            lambda folder: save(folder / "objects.json", [{"image_id": 7, "objects": [{"x": 1}]}]),
            "objects.json",
            "image 7",
        ),
    ],
)
def test_scenes_that_do_not_fit_together_are_refused(cli, tmp_path, spoil, named, message):
    one, other = genome_object(1, "man", 0), genome_object(2, "hat", 90)
    spoil(genome(tmp_path, [one, other], [{"subject": one, "predicate": "has", "object": other}]))
    error = cli("train", *train_flags("scenes", tmp_path, tmp_path, data__val_path=tmp_path, **SMALL), status=2).err
    assert named in error
    assert message in error


def test_a_mirror_swaps_left_and_right_and_is_not_used_where_it_would_make_a_label_false():
    graphs = [
        pair("left of"),
        pair("right of", -1),
        pair("on the left side of"),
        *[pair("links von")] * 9,
        *(pair("near", side) for side in (1, -1) * 5),
    ]
    scenes = [Scene(None, graph) for graph in graphs]
    vocabulary = Vocabulary.from_scenes(scenes, 9, 9)
    mirrored = {
        name: vocabulary.predicates[row] if row >= 0 else None
        for name, row in zip(vocabulary.predicates, find_mirror_indices(scenes, vocabulary)[1], strict=True)
    }
    assert mirrored == {
        "left of": "right of",
        "right of": "left of",
        "on the left side of": None,
        "links von": None,
        "near": "near",
    }


def test_boxes_and_predicates_stay_true_under_augmentation(tmp_path):
    pixels = np.zeros((40, 120), np.uint8)
    pixels[11:30, 41:60] = 255
    scenes = [Scene(save(tmp_path / "a.png", pixels), graph) for graph in (pair("left of"), pair("right of", -1))]
    data, seen = SceneDataset(scenes, Vocabulary.from_scenes(scenes, 9, 9), 128, SceneAugment(scale=0.5)), set()
    for seed in range(12):
        np.random.seed(seed)
        image, boxes, _, triplets, _ = data[0]
        rows, columns = (image[0] > 1.2).numpy().nonzero()
        assert (128 * boxes[0]).tolist() == pytest.approx(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5
        )
        assert (triplets[0, 2] == 0) == (boxes[0, 0] < boxes[1, 0])
        seen.add(int(triplets[0, 2]))
    assert seen == {0, 1}


def test_a_few_scenes_are_overfitted_and_predicted_files_score_as_well(cli, shapes, overfitted, tmp_path):
    evaluated = json.loads(cli("evaluate", overfitted, "--json").out)
    cli("predict", overfitted, shapes / "images", "--out", tmp_path / "found.jsonl")
    scores = json.loads(cli("score", tmp_path / "found.jsonl", shapes / "objects.json", "--json").out)
    assert min(scores["R@20"], scores["mR@20"]) > 0.85
    assert {name: evaluated[name] for name in scores} == pytest.approx(scores, abs=0.005)
    graph = json.loads((tmp_path / "found.jsonl").read_text().splitlines()[0])
    assert (graph["directed"], set(graph["nodes"][0]), set(graph["edges"][0])) == (
        True,
        {"id", "pos", "label", "score", "box"},
        {"source", "target", "label", "score"},
    )


def test_evaluate_counts_unknown_words_as_score_does(cli, shapes, overfitted, tmp_path):
    relations = shutil.copytree(shapes, tmp_path / "data") / "relationships.json"
    relations.write_text(relations.read_text().replace("left of", "beside").replace("above", "atop"))
    evaluated = json.loads(cli("evaluate", overfitted, tmp_path / "data", "--json").out)
    cli("predict", overfitted, shapes / "images", "--out", tmp_path / "found.jsonl")
    scores = json.loads(cli("score", tmp_path / "found.jsonl", relations, "--json").out)
    assert {name: evaluated[name] for name in scores} == pytest.approx(scores, abs=0.005)
    assert scores["mR@20"] < 0.85


def test_boxes_are_in_the_pixels_of_the_upright_photograph(cli, shapes, overfitted, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(shapes / "images/0.jpg").resize((384, 384), Image.Resampling.NEAREST).rotate(90).save(
        tmp_path / "large.jpg", exif=exif, quality=98
    )
    cli("predict", overfitted, shapes / "images/0.jpg", tmp_path / "large.jpg", "--out", tmp_path / "both.jsonl")
    small, large = read_graphs(tmp_path / "both.jsonl")
    assert (iou(3 * small.boxes + 1, large.boxes).max(1) > 0.7).mean() > 0.8
    cli("predict", overfitted, tmp_path / "large.jpg", "--out", tmp_path / "drawn.png")
    assert Image.open(tmp_path / "drawn.png").width >= 640


def test_a_folder_may_have_a_split_of_its_own(cli, shapes, overfitted, tmp_path):
    write_scenes(tmp_path / "train", 6, 1)
    shutil.copytree(shapes, tmp_path / "val")
    assert (
        "6 training and 4 validation"
        in cli("train", *train_flags("scenes", tmp_path, tmp_path, train__max_steps=1, **SMALL)).err
    )
    assert json.loads(cli("evaluate", overfitted, tmp_path, "--json").out)["R@20"] > 0.9


def test_our_own_graph_files_are_labels_too(cli, shapes, tmp_path):
    shutil.copytree(shapes / "images", tmp_path / "images")
    cli("convert", shapes / "objects.json", "--out", tmp_path / "graphs/{name}.json")
    ours, theirs = (
        [(graph.boxes.tolist(), graph.edge_labels.tolist()) for _, graph in read_scenes(folder, (), [])]
        for folder in (tmp_path, shapes)
    )
    assert ours == theirs


def test_a_backbone_starts_from_its_weights_and_a_checkpoint_needs_them_no_more(cli, shapes, tmp_path):
    weights = timm.create_model("resnet10t").state_dict()
    torch.save(weights, tmp_path / "weights.pt")
    settings = SMALL | {
        "model__backbone": "resnet10t",
        "model__backbone_weights": tmp_path / "weights.pt",
        "train__max_steps": 1,
    }
    cli("train", *train_flags("scenes", shapes, tmp_path, data__val_path=shapes, **settings))
    (tmp_path / "weights.pt").unlink()
    net = torch.load(tmp_path / "runs/scenes_0/checkpoints/last.pt")["net"]
    torch.testing.assert_close(
        net["encoder.backbone.layer2.0.conv1.weight"], weights["layer2.0.conv1.weight"], atol=0.01, rtol=0
    )
    cli("predict", tmp_path / "runs/scenes_0", shapes / "images", "--out", tmp_path / "a.jsonl")
    assert (
        "weights.pt"
        in cli("train", *train_flags("scenes", shapes, tmp_path / "b", data__val_path=shapes, **settings), status=2).err
    )
    settings["model__backbone"] = "hf-hub:someone/resnet18"
    assert (
        "timm does not have"
        in cli("train", *train_flags("scenes", shapes, tmp_path / "c", data__val_path=shapes, **settings), status=2).err
    )


@pytest.mark.parametrize("backbone", ["resnet10t", "res2net50_26w_4s", "mobilenetv3_small_050"])
def test_folding_a_backbones_norms_changes_no_feature(backbone):
    encoder = build_encoder(EncoderConfig(name="any", backbone=backbone, stride=8), 2, 3, fetch=False)
    for norm in (module for module in encoder.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        torch.nn.init.uniform_(norm.weight, 0.5, 1.5)  # some start at zero, which would hide their whole branch
    encoder(images := torch.randn(2, 3, 64, 64))  # gives the norms statistics of their own
    before = encoder.eval()(images)[0]
    encoder.fold_batch_norm()
    torch.testing.assert_close(encoder(images)[0], before, atol=1e-3, rtol=1e-3)
