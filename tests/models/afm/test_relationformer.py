import itertools
import json
import shutil
from types import SimpleNamespace

import h5py
import pytest
import torch
from launching import differences
from running import LEARNING_WORDS, checkpoint, logged, on_ranks, run_folder
from synthetic import random_molecules, write_stacks

from unraster.configs.afm.relationformer import RelationformerConfig, RelationformerLossConfig
from unraster.configs.loader import load_config
from unraster.dataloading.afm.batch import GraphBatch, GraphSpec
from unraster.errors import InputError
from unraster.losses.afm.relationformer import RelationformerLoss
from unraster.models.afm.backbones import Backbone
from unraster.models.afm.deformable import DeformableAttention, cell_centres
from unraster.models.afm.relationformer import Relationformer

SMALL = {"depths": (1, 1), "hidden_dim": 48, "dim_feedforward": 64, "enc_layers": 1, "dec_layers": 2, "obj_token": 12}

# The original's layout, with a small model.
ORIGINAL = """\
DATA: {DIM: 3, BATCH_SIZE: 4, DATA_PATH: 'old.h5', IMG_SIZE: [128, 128, 10], NUM_WORKERS: 0, SEED: 10}
MODEL:
  NUM_CLASSES: 2
  RESUME: ''
  ENCODER: {TYPE: SE-RESNET, IN_CHANS: 1, DEPTHS: [1, 1]}
  DECODER: {HIDDEN_DIM: 48, NHEADS: 6, ENC_LAYERS: 4, DEC_LAYERS: 1, DIM_FEEDFORWARD: 32, OBJ_TOKEN: 14, RLN_ATTN: True}
  MATCHER: {NAME: 'Hungarian', C_CLASS: 1, C_NODE: 4}
TRAIN:
  EPOCHS: 1
  BASE_LR: 0.0002
  MIN_LR: 5e-6
  CLIP_GRAD: 5.0
  OPTIMIZER.NAME: 'adamw'
  OPTIMIZER.BETAS: (0.9, 0.999)
  SAVE_PATH: "./trained_weights/"
  SAVE_VAL: True
  LOSSES: ['boxes', 'class', 'cards', 'nodes']
  W_BBOX: 1.5
log:
  exp_name: "old"
"""


def build(axes=2, loss=None, **keys):
    torch.manual_seed(0)
    spec = GraphSpec(
        10, axes, coordinates=3, auxiliary=1, pixel_size=0.25, max_edge_length=2, class_heat_maps=(0,) * 5, queries=8
    )
    model = Relationformer(RelationformerConfig(**keys), spec)
    return model, RelationformerLoss(
        SimpleNamespace(model=model.config, loss=RelationformerLossConfig(**loss or {})), spec, torch.device("cpu")
    )


def chain(nodes, present=None):
    """Two graphs in which each node is joined to the next."""
    order = torch.arange(nodes)
    mask = (order < (nodes if present is None else present)).expand(2, -1)
    joined = ((order[:, None] - order).abs() == 1).expand(2, -1, -1)
    return GraphBatch(4 * torch.rand(2, nodes, 3), torch.randint(5, (2, nodes)), mask, joined, torch.zeros(2, nodes, 1))


def small_flags(stacks, save_path, *more):
    keys = [word for key, value in SMALL.items() for word in (f"model.{key}", json.dumps(value))]
    keys += ["data.data_path", stacks, "train.save_path", save_path, "data.batch_size", 4, "train.precision", "fp32"]
    return ["--config", "relationformer", "--device", "cpu", "--override", *keys, *more]


def test_at_its_afm_size_it_has_the_published_parts():
    with torch.device("meta"):
        model, _ = build()
    millions = {name: sum(each.numel() for each in part.parameters()) / 1e6 for name, part in model.named_children()}
    assert 98e6 < sum(each.numel() for each in model.parameters()) < 101e6
    published = {"backbone": 82.84, "project": 0.79, "relation_head": 0.59, "box_head": 0.30}
    assert {name: millions[name] for name in published} == pytest.approx(published, abs=0.006)


@pytest.mark.parametrize("shape", [(5, 7), (4, 6, 3)])
def test_deformable_attention_reads_the_cell_that_its_offset_names(shape):
    axes, cells = len(shape), torch.Size(shape).numel()
    attention, features = DeformableAttention(6, 6, 1, axes), torch.randn(2, cells, 6)
    with torch.no_grad():
        for layer in (attention.values, attention.merge):
            layer.weight.copy_(torch.eye(6))
        offsets = attention.offsets.bias.zero_().view(6, -1, axes)
        for axis in range(axes):  # head `axis` looks one cell further along that axis
            offsets[axis, :, axis] = 1
    read = attention(features, cell_centres(shape, features.device), features, [shape]).view(2, *shape, 6)
    grid = features.view(2, *shape, 6)
    for axis in range(axes):
        expected = grid[..., axis].roll(-1, 1 + axis)
        expected.select(1 + axis, -1).zero_()
        torch.testing.assert_close(read[..., axis], expected)
    torch.testing.assert_close(read[..., 5], grid[..., 5])


@pytest.mark.parametrize(
    ("size", "keys"),
    [
        ((32, 40), {}),
        ((32, 40), {"dim": 2, "depths": (1, 1, 1, 1), "num_feature_levels": 4, "nheads": 8, "dropout": 0.1}),
        ((16, 24, 20), {"rln_token": 0, "dummy_token": 2, "activation": "gelu"}),
        ((32, 32), {"rln_attn": False, "hidden_dim": 52, "nheads": 26, "num_feature_levels": 2}),
    ],
)
@pytest.mark.parametrize(("nodes", "present"), [(6, 0), (6, 1), (20, 20)])
def test_every_parameter_gets_a_finite_gradient(size, keys, nodes, present):
    model, criterion = build(len(size), **SMALL | keys)
    truth = chain(nodes, present)
    terms = criterion(criterion.run_model(model, torch.randn(2, 10, *size), truth), truth)
    assert list(terms) == list(criterion.counts(truth)) == ["class", "nodes", "boxes", "cards", "edges"]
    sum(terms.values()).backward()
    assert all(each.grad is not None and each.grad.isfinite().all() for each in model.parameters())


def test_bf16_gradients_are_right_where_the_last_map_is_two_cells_wide():
    torch.manual_seed(0)
    conv, features, gradients = Backbone(3, 1, [1]).stages[0][0].conv2.conv, torch.randn(4, 64, 2, 2, 1), []
    for mixed in (False, True):
        for _ in range(8):  # leaves NaN in the memory that the kernel is about to be given
            torch.full((conv.weight.numel(),), torch.nan)
        with torch.autocast("cpu", enabled=mixed):
            loss = conv(features).float().square().sum()
        gradients += torch.autograd.grad(loss, conv.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()


@pytest.mark.parametrize("dim", [2, 3])
def test_folding_batch_norm_changes_no_output(dim):
    model, images = build(dim=dim, **SMALL)[0], torch.randn(2, 10, 32, 32)
    model(3 * images + 1)  # gives the batch statistics something to hold
    before = model.eval()(images).tokens.class_logits
    model.optimize_for_inference()
    assert not any("BatchNorm" in type(each).__name__ for each in model.modules())
    torch.testing.assert_close(model(images).tokens.class_logits, before, atol=1e-4, rtol=1e-4)


def test_pairs_are_drawn_within_their_budgets_from_all_edges_and_in_both_orders():
    model, criterion = build(loss={"pairs": 10, "positive_pairs": 3}, **SMALL)
    tokens, truth, seen = model(torch.randn(2, 10, 32, 32)).tokens, chain(9, 8), set()
    for _ in range(60):
        assignment = criterion.assign(tokens, truth)
        nodes = assignment.matches[0][assignment.pairs[0]]
        assert (nodes >= 0).all()
        assert torch.equal(assignment.is_edge[0], (nodes[:, 0] - nodes[:, 1]).abs() == 1)
        assert (len({frozenset(pair) for pair in nodes.tolist()}), int(assignment.is_edge[0].sum())) == (10, 3)
        seen |= set(map(tuple, nodes[assignment.is_edge[0]].tolist()))
    assert seen == {pair for pair in itertools.permutations(range(8), 2) if abs(pair[0] - pair[1]) == 1}
    for present in (0, 3, 5, 8):
        truth = chain(9, present)
        assert criterion.assign(tokens, truth).pair_mask.sum() == criterion.counts(truth)["edges"]


def test_a_token_is_matched_by_the_chance_of_the_nodes_own_class():
    model, criterion = build(**SMALL)
    tokens = model(torch.randn(2, 10, 32, 32)).tokens
    logits = torch.zeros(2, 12, 6)
    logits[:, 3, 1] = logits[:, 7, 5] = 9  # hydrogen, which is not "no object", and fluorine
    tokens = tokens._replace(class_logits=logits, centres=torch.full((2, 12, 3), 0.5))
    matches = criterion.assign(tokens, chain(2)._replace(labels=torch.tensor([[0, 4], [4, 0]]))).matches
    assert matches[:, [3, 7]].tolist() == [[0, 1], [1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, pytest.param(3, marks=pytest.mark.long)])
@pytest.mark.learning
def test_it_overfits_a_small_set(cli, tmp_path, dim):
    few = write_stacks(tmp_path / "few.h5", random_molecules(4))
    keys = ["data.val_path", few, "train.max_steps", 900, "train.base_lr", 2e-3, "train.val_interval", 900]
    cli("train", *small_flags(few, tmp_path, *keys, "train.warmup_epochs", 30, "model.dim", dim, *LEARNING_WORDS))
    scores = json.loads(cli("evaluate", run_folder(tmp_path), few, "--json").out)
    assert min(scores["node_f1"], scores["edge_f1"], scores["label_accuracy"]) > 0.95
    cli("predict", run_folder(tmp_path), few, "--out", tmp_path / "graphs.jsonl")
    assert '"label": "H"' in (tmp_path / "graphs.jsonl").read_text()


@pytest.mark.slow
def test_it_trains_and_resumes_on_two_ranks(stacks, tmp_path):
    keys = ["train.max_steps", 6, "train.checkpoint_every", 3, "train.save_val", True, "data.val_batch_size", 2]
    words = ["train", *small_flags(stacks, tmp_path / "a", *keys, "model.dropout", 0.1), "--resume", "auto"]
    for attempt in range(2):
        on_ranks(2, *words)
        if attempt == 0:
            shutil.copytree(tmp_path / "a", tmp_path / "whole")
            for name in ("last.pt", "best.pt"):
                (run_folder(tmp_path / "a") / "checkpoints" / name).unlink()
    assert "resumed after step 3" in (run_folder(tmp_path / "a") / "train.log").read_text()
    assert not differences(run_folder(tmp_path / "whole"), run_folder(tmp_path / "a"))
    lines = (run_folder(tmp_path / "a") / "val_samples" / "step_0000006_true.jsonl").read_text().splitlines()
    with h5py.File(stacks) as file:
        for graph in map(json.loads, lines):
            first = file["xyz"][graph["graph"]["index"], 0, :2]
            assert graph["nodes"][0]["pos"][:2] == pytest.approx(first, abs=1e-3)
    assert len(lines) > 4


@pytest.fixture
def original(stacks, tmp_path, monkeypatch):
    """Its config, beside a file with no scan window whose atoms are where pixels of 0.125 angstrom put them."""
    with h5py.File(stacks) as ours, h5py.File(tmp_path / "old.h5", "w") as old:
        old["x"] = ours["x"][:10].repeat(2, 2).repeat(2, 3).astype("float32")
        old["xyz"] = ours["xyz"][:10]
    (tmp_path / "old.yaml").write_text(ORIGINAL)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "old.yaml"


def test_the_originals_live_keys_take_effect_and_the_dead_ones_do_not(original):
    config = load_config([original], ["MODEL.DECODER.DEC_LAYERS", "3", "TRAIN.W_EDGE", "9"])
    model, loss = config.model, config.loss
    assert (config.task, model.name, config.run_folder.parts[-3:]) == (
        "afm",
        "relationformer",
        ("trained_weights", "runs", "old_10"),
    )
    assert (model.depths, model.hidden_dim, model.dec_layers, model.obj_token) == ((1, 1), 48, 3, 14)
    assert (loss.c_node, loss.w_bbox, loss.w_edge, config.train.base_lr) == (4, 1.5, 9, 2e-4)
    assert (model.enc_layers, config.train.clip_grad, config.train.optimizer) == (6, 0, "adamw")
    assert load_config([original], ["train.clip_grad", "2"]).train.clip_grad == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("HIDDEN_DIM", "HIDEN_DIM", "MODEL.DECODER.HIDEN_DIM is not a key. Did you mean 'MODEL.DECODER.HIDDEN_DIM'"),
        ("EPOCHS", "EPOCS", "train.epocs is not a key. Did you mean 'train.epochs'"),
        ("'Hungarian'", "Graph", "MODEL.MATCHER.NAME is 'Graph', but only Hungarian works"),
        ("NHEADS: 6", "NHEADS: 8", "nheads must be 6 or 26"),
    ],
)
def test_any_other_key_or_value_of_the_original_is_an_error(original, old, new, message):
    original.write_text(ORIGINAL.replace(old, new))
    with pytest.raises(InputError, match=f"old.yaml.*{message}"):
        load_config([original])


def test_the_originals_files_and_flags_train(cli, original, stacks):
    flags = ["--config", original, "--cuda_visible_device", 0, 1, "--local_rank", 0, "--nproc_per_node", 1]
    printed = cli("train", *flags).err
    (ignored,) = [line for line in printed.splitlines() if "ignored" in line]
    assert all(key in ignored for key in ("DATA.IMG_SIZE", "DECODER.ENC_LAYERS", "TRAIN.CLIP_GRAD", "OPTIMIZER.BETAS"))
    assert "pixels are taken to be 0.125 angstrom" in printed
    first = logged("trained_weights", "loss")[0]
    assert "loss_edges" not in first
    assert first["loss"] == pytest.approx(first["loss_class"] + first["loss_nodes"] + first["loss_boxes"])
    assert first["loss_cards"] > 0
    folder = run_folder("trained_weights")
    assert len((folder / "val_samples" / "step_0000002_predicted.jsonl").read_text().splitlines()) == 2
    cli("train", "--config", original, "--resume", folder / "checkpoints" / "last.pt", "--override", "TRAIN.EPOCHS", 2)
    assert checkpoint("trained_weights")["step"] == 4
    assert "reads only the size it was trained on" in cli("predict", folder, stacks, "--out", "a.jsonl", status=2).err


def test_atoms_off_the_image_and_too_few_tokens_name_their_keys(cli, original):
    few = cli("train", "--config", original, "--override", "model.obj_token", 2, status=2).err
    assert "Set model.obj_token" in few
    with h5py.File(original.with_suffix(".h5"), "r+") as file:
        file["xyz"][..., :2] -= 8
    assert "set data.pixel_size and data.origin" in cli("train", "--config", original, status=2).err
