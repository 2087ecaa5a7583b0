import json
import shutil

import numpy as np
import pytest
import tifffile
import timm
import torch
from hypothesis import given
from PIL import Image
from running import LEARNING, logged, run_folder
from scipy.io import savemat
from shapes import seeds
from small_tasks import KEYS, SWIN, flags, words

from unraster.configs.loader import load_config
from unraster.configs.multitask import MtdpConfig, MultitaskAugment, MultitaskData
from unraster.dataloading.io.photos import photo_size
from unraster.dataloading.multitask.dataset import DenseDataset
from unraster.dataloading.multitask.labels import read_label
from unraster.dataloading.multitask.layouts import find_photos, labelled_maps
from unraster.dataloading.multitask.synthetic import write_rooms
from unraster.errors import InputError
from unraster.losses.multitask import dense_loss
from unraster.metrics import multitask as scores
from unraster.models.multitask import MultitaskSpec
from unraster.models.multitask.base import MODELS
from unraster.models.multitask.conditioning import PromptedAttention
from unraster.models.multitask.mtdp import TaskConditional
from unraster.runtime.run.warm_start import WarmStart
from unraster.runtime.seeding import seed_host
from unraster.tasks.base import Progress
from unraster.tasks.registries import make_task

DATA = MultitaskData(data_path=".", crop=(40, 48))
HALVES = np.repeat([[1, 2]], 10, 1).repeat(16, 0).astype(np.uint8)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(values, str):
        path.write_text(values)
    elif path.suffix == ".mat":
        savemat(path, values)
    else:
        np.save(path, values) if path.suffix == ".npy" else Image.fromarray(values).save(path)


def labels_in(folder):
    found = find_photos(folder)[0]
    return {name: each[0].numpy() for name, each in DenseDataset(found, labelled_maps(found), DATA)[0].labels.items()}


def test_nyuds_folders_are_read_by_their_conventions(tmp_path):
    files = {
        "gt_sets/train.txt": "a\n",
        "gt_sets/val.txt": "b\n",
        "images/a.png": HALVES,
        "segmentation/a.png": HALVES - 1,
    }
    files |= {
        "edge/a.png": (HALVES - 1) * 255,
        "depth/a.npy": (HALVES - 1) * 2.5,
        "normals/a.png": np.dstack([HALVES * 0 + 128] * 2 + [HALVES * 127]),
    }
    for name, values in files.items():
        save(tmp_path / name, values)
    found = {name: each[..., 0, ::10].round(1).tolist() for name, each in labels_in(tmp_path).items()}
    assert found == {"semseg": [255, 0], "normals": [[0, 0], [0, 0], [0, 1]], "edge": [0, 1], "depth": [0, 2.5]}
    assert [each.image.name for each in find_photos(tmp_path)[1]] == ["b.png"]


def test_pascal_contexts_folders_are_read_by_their_conventions(tmp_path):
    parts = np.array([("lhand", HALVES == 2)], [("part_name", object), ("mask", object)])
    objects = np.array(
        [("person", 15, HALVES, parts), ("sofa", 18, HALVES, np.zeros(0))],
        [(key, object) for key in ("class", "class_ind", "mask", "parts")],
    )
    files = {"ImageSets/Context/train.txt": "a", "JPEGImages/a.jpg": HALVES, "semseg/pascal-context/a.png": HALVES * 7}
    files |= {"human_parts/a.mat": {"anno": {"imname": "a", "objects": objects}}, "sal_distill/a.png": HALVES * 100}
    files |= {
        "pascal-context/trainval/a.mat": {"LabelMap": HALVES.astype(np.uint16) * 200},
        "normals_distill/a.png": np.dstack([HALVES * 0 + 128] * 2 + [HALVES * 0 + 255]),
    }
    files |= {
        "json/nyu_classes.json": '{"unknown": 0, "sofa": 1}',
        "json/context_classes.json": '{"sofa": 200, "sky": 400, "tvmonitor": 1}',
    }
    for name, values in files.items():
        save(tmp_path / name, values)
    found = labels_in(tmp_path)
    assert found.pop("edge")[2:-2].sum(1).tolist() == [1] * 12
    assert {name: each[..., 0, ::10].round(1).tolist() for name, each in found.items()} == {
        "semseg": [7, 14],
        "human_parts": [0, 4],
        "sal": [0, 1],
        "normals": [[0, 0], [0, 0], [1, 0]],
    }


def test_all_files_at_fault_are_listed_before_training(cli, tmp_path):
    write_rooms(tmp_path / "data", 6, 0, 32)
    (tmp_path / "data/images/0.png").write_bytes((tmp_path / "data/images/0.png").read_bytes()[:200])
    save(tmp_path / "data/semseg/1.png", HALVES)
    save(tmp_path / "data/sal/2.png", "no image")
    save(tmp_path / "data/depth/3.npy", np.ones((32, 32), np.uint16))
    save(tmp_path / "data/images/9.png", HALVES)
    message = cli("train", *flags("multitask", tmp_path / "data", tmp_path, data__val_share=0.6), status=2).err
    for part in (
        "0.png cannot be read",
        "1.png is 20 x 16",
        "2.png cannot be read",
        "data.depth_scale",
        "9.png has no label",
    ):
        assert part in message


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """Brightness, class and depth all tell the column, and the normal points the way that it grows."""
    folder, columns = tmp_path_factory.mktemp("ramp"), np.arange(60, dtype=np.uint8)[None].repeat(30, 0)
    files = {
        "images/a.png": 4 * columns,
        "labels/a.png": columns,
        "depth/a.npy": np.ones((30, 60)),
        "normals/a.npy": np.eye(3)[0 * columns],
    }
    for name, values in files.items():
        save(folder / name, values)
    return DenseDataset(
        find_photos(folder)[0], ["semseg", "normals", "depth"], DATA, MultitaskAugment(scale=(0.5, 2), colour=0)
    )


@given(seeds)
def test_augmentation_moves_all_maps_with_the_image(ramp, seed):
    seed_host(seed)
    (image,), labels, _ = ramp[0]
    classes, (valid_mask,) = labels["semseg"][0].float(), labels["semseg"] != 255
    assert image.shape == (3, 40, 48)
    assert ((image[0] * 58.4 + 123.7) / 4 - classes)[valid_mask].abs().max() < 1
    slope = np.polyfit(np.arange(int(valid_mask[0].sum())), classes[0, valid_mask[0]], 1)[0]
    assert labels["normals"][0, 0][valid_mask].unique().tolist() == [np.sign(slope)]
    assert labels["depth"][0][valid_mask].unique().item() == pytest.approx(abs(slope), rel=0.06)
    assert not labels["depth"][0][~valid_mask].any()


def test_losses_on_values_worked_out_by_hand():
    labels, zeros = torch.tensor([[[1, 0, 0, 0, 255]]], dtype=torch.uint8), torch.zeros(1, 3, 1, 5)
    normals = torch.tensor([[0.0, 0, 0, 0, 0], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0]]).view(1, 3, 1, 5)
    found = [dense_loss(name, zeros, labels, 0.8) for name in ("semseg", "sal", "edge")]
    found += [
        dense_loss("normals", 5 * normals.flip(1), normals, 0),
        dense_loss("depth", zeros + 1, 3 * normals[:, 2], 0),
    ]
    assert found == pytest.approx([4 * np.log(3), 1.5 * np.log(2), 1.4 * np.log(2), 4, 4])


def test_scores_on_values_worked_out_by_hand():
    true = np.array([[0, 0, 1, 255]], np.uint8)
    assert scores.mean_iou(scores.confusion_matrix(np.array([[0, 1, 1, 2]], np.uint8), true, 5)) == {"miou": 0.5}
    sums = [
        scores.saliency_sums(np.array([[0.1, 0.9, 0.9, 1]]), true),
        scores.saliency_sums(np.zeros((1, 4)), 0 * true),
    ]
    assert scores.saliency_scores(sum(sums)) == pytest.approx({"miou": 0.75, "maxf": 1.3 * 0.5 / (0.3 * 0.5 + 1)})
    assert scores.angle_sums(np.eye(3)[:, None], np.eye(3)[:, None, [0, 0, 2]] * [1, 1, 0]) == pytest.approx([90, 2])
    assert scores.depth_sums(np.ones(3), np.array([0, 4, 90])).tolist() == [9, 1]


def test_edges_are_thinned_and_matched_one_to_one_within_reach():
    def odsf(*columns):
        true, probs = np.zeros((60, 80), np.uint8), np.zeros((60, 80))
        true[:, 40] = 1
        for column, prob in columns:
            probs[:, column] = prob
        return scores.ods_f(scores.edge_counts(probs, true, 0.03, 9))["odsf"]

    assert odsf((slice(41, 44), 0.6), (10, 0.3)) > 0.97
    assert odsf((38, 0.9), (42, 0.9)) == pytest.approx(2 / 3)
    assert odsf((44, 0.9)) == odsf() == 0


def test_prompts_act_as_tokens_in_front_of_each_window_with_no_bias_or_mask():
    plain = timm.models.swin_transformer.WindowAttention(12, 3, window_size=2)
    prompted, windows, mask = PromptedAttention(plain, "ab", 5), torch.randn(4, 4, 12), torch.randn(2, 4, 4)
    prompted.task, bias = "b", plain._get_rel_pos_bias()
    torch.nn.init.normal_(prompted.prompts["b"])
    found = prompted(windows, mask)
    plain._get_rel_pos_bias = lambda: torch.nn.functional.pad(bias, (5, 0, 5, 0))
    longer = torch.cat([prompted.prompts["b"].expand(4, -1, -1), windows], 1)
    torch.testing.assert_close(found, plain(longer, torch.nn.functional.pad(mask, (5, 0, 5, 0)))[:, 5:])


@pytest.mark.parametrize(
    ("conditioning", "decoder"), [("prompts", "light_prompt"), ("mixed_adapters", "task_gate"), ("adapters", "fusion")]
)
def test_a_conditional_model_takes_any_size_and_a_task_trains_only_its_own_parts(conditioning, decoder):
    keys = {key.removeprefix("model."): value for key, value in SWIN.items()} | {
        "swin_depths": (2, 1, 1, 1),
        "decoder": decoder,
    }
    config = MtdpConfig(**keys, pretrained=False, conditioning=conditioning, head="transpose")
    model = TaskConditional(config, MultitaskSpec({"semseg": 5, "depth": 1}, (64, 64)))
    (found,) = model(torch.randn(2, 3, 45, 70), ["depth"]).values()
    assert found.shape == (2, 1, 45, 70)
    found.square().sum().backward()
    unused = [name for name, each in model.named_parameters() if each.grad is None]
    assert unused == [name for name, _ in model.named_parameters() if "semseg" in name]


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode",
    [
        {},
        pytest.param(
            SWIN | {"model.decoder": "fusion", "data.maps": "[semseg, normals, depth]", "train.max_steps": 150},
            marks=pytest.mark.long,
        ),
    ],
    ids=["decoders", "conditional"],
)
@pytest.mark.learning
def test_it_learns_its_maps_and_writes_them_as_labels_are_laid_out(cli, tmp_path, mode):
    write_rooms(data := tmp_path / "data", 2, 0, 64)
    keys = {
        "data__val_path": data,
        "data__batch_size": 2,
        "train__max_steps": 240,
        "train__optimizers": "{backbone: {parts: backbone, base_lr: 0.003}}",
        "train__loss_weights": "{depth: 3}" if mode else "{depth: 3, human_parts: 20}",  # one small figure in two rooms
        "train__validation": "at_end",
        "model__width": 32,
    }
    cli(
        "train",
        *flags("multitask", data, tmp_path, keys, mode, LEARNING, augment__scale="[1, 1]", augment__mirror=False),
    )
    (found,) = logged(tmp_path, "val_loss")
    assert found["val_semseg_miou"] > 0.7
    assert found["val_normals_angle"] < 15
    assert found["val_depth_rmse"] < 0.35
    if not mode:
        assert found["val_human_parts_miou"] > 0.6
        assert found["val_sal_maxf"] > 0.9
        assert found["val_edge_odsf"] > 0.35

    assert "--overwrite" in cli("predict", run_folder(tmp_path), data / "images", "--out", data, status=2).err
    cli("predict", run_folder(tmp_path), data / "images", "--out", tmp_path / "maps")
    shutil.copytree(data / "images", tmp_path / "maps/images")
    again = json.loads(cli("evaluate", run_folder(tmp_path), tmp_path / "maps", "--json").out)
    assert (again["semseg_miou"], again["normals_angle"] < 0.5, again["depth_rmse"] < 1e-4) == (1, True, True)


def test_only_depth_in_whole_numbers_is_scaled(tmp_path):
    for name, values in {"a.png": HALVES.astype(np.uint16) * 5000, "b.npy": HALVES * 1.0}.items():
        save(tmp_path / "images" / f"{name[0]}.png", HALVES)
        save(tmp_path / "depth" / name, values)
    for each in find_photos(tmp_path)[0]:
        assert np.array_equal(read_label(each, "depth", DATA.model_copy(update={"depth_scale": 5000})), HALVES)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["hall_1.png", "hall_2.png"], "no image for hall_1, hall_2"), (["office_3.jpg"], "holds no label")],
)
def test_labels_that_fit_no_image_or_cannot_be_read_are_named(tmp_path, labels, message):
    for path in (
        "images/kitchen_1.png",
        "images/kitchen_2.png",
        "images/office_3.png",
        *(f"sal/{each}" for each in labels),
    ):
        save(tmp_path / path, HALVES)
    with pytest.raises(InputError, match=message):
        find_photos(tmp_path)


def test_a_resume_does_not_rank_old_scores_by_another_metric(cli, small_data, tmp_path):
    keys = {"data__maps": "[semseg, depth]", "train__max_steps": 1}
    cli("train", *flags("multitask", small_data("multitask"), tmp_path, **keys))
    keys |= {"train__max_steps": 2, "train__metrics": "depth"}
    message = cli(
        "train", *flags("multitask", small_data("multitask"), tmp_path, **keys), "--resume", "auto", status=2
    ).err
    assert "ranks its checkpoints by max:semseg_miou" in message


@pytest.mark.parametrize("keys", [{}, SWIN | {"model.decoder": "task_gate"}], ids=["decoders", "conditional"])
def test_a_map_starts_from_its_own_weights_whatever_other_maps_there_are(tmp_path, keys):
    config = load_config(["multitask"], words(KEYS["multitask"] | keys | {"data.data_path": "."})).model
    both, one = (
        MODELS.get(config.name)(config, MultitaskSpec(maps, (64, 64))).eval()
        for maps in ({"sal": 2, "edge": 1}, {"edge": 1})
    )
    torch.save(both.state_dict(), tmp_path / "both.pt")
    WarmStart(tmp_path / "both.pt").copy_into(one)
    images = torch.randn(1, 3, 64, 64)
    assert torch.equal(*(model(images, ["edge"])["edge"] for model in (both, one)))


def test_sixteen_bit_colour_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((20, 20, 3), 4000, np.uint16))
    with pytest.raises(InputError, match="more than 8 bits"):
        photo_size(tmp_path / "a.tif")


def test_a_missing_label_file_is_named(tmp_path):
    for name, values in {"gt_sets/train.txt": "a", "images/a.png": HALVES, "edge/b.png": HALVES}.items():
        save(tmp_path / name, values)
    with pytest.raises(InputError, match=r"a\.png: no such file"):
        read_label(find_photos(tmp_path)[0][0], "edge", DATA)


USER_MODELS = """
from torch import nn

from unraster.models.multitask import MultitaskModel
from unraster.models.multitask.mtdp import TaskConditional


class Tiny(MultitaskModel):
    class Config(MultitaskModel.Config):
        decoder: str = "linear"

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.heads = nn.ModuleDict({name: nn.Conv2d(3, channels, 4, 4) for name, channels in spec.outputs.items()})

    def forward(self, images, names):
        return {name: self.heads[name](images) for name in names}


class TinyPerTask(Tiny):
    one_pass_per_task = True


class Derived(TaskConditional):
    pass
"""


@pytest.fixture(scope="module")
def user_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny_multitask_models.py"
    path.write_text(USER_MODELS)
    return path


def test_a_model_from_a_users_file_trains_evaluates_and_predicts(cli, small_data, user_file, tmp_path):
    data, trusted = small_data("multitask"), ["--override", "model.name", f"{user_file}:Tiny"]
    keys = {"data.data_path": data, "data.crop": "[64, 64]", "score.edge_thresholds": 1, "log.images": 0}
    keys |= {"train.save_path": tmp_path, "train.max_steps": 2, "train.optimizers": "{}", "train.precision": "bf16"}
    # The built-in models would refuse this decoder, and so would the checks of their config.
    cli("train", "--config", "multitask", "--device", "cpu", *trusted, *words(keys), "model.decoder", "task_gate")
    run = run_folder(tmp_path)
    assert "never makes a file run" in cli("evaluate", run, status=2).err
    assert json.loads(cli("evaluate", run, "--json", *trusted).out)["depth_rmse"] > 0
    cli("predict", run, data / "images/0.png", "--out", tmp_path / "maps", *trusted)
    assert np.load(tmp_path / "maps/depth/0.npy").shape == (64, 64)


@pytest.mark.parametrize(
    ("name", "per_task"), [("multi_decoder", False), ("task_conditional", True), ("Tiny", False), ("TinyPerTask", True)]
)
def test_the_models_class_says_whether_each_weighted_map_gets_a_pass(small_data, user_file, name, per_task):
    keys = {"data.data_path": small_data("multitask"), "data.maps": "[sal, edge, depth]", "train.loss_weights.edge": 0}
    keys |= (
        {"model.name": name, "model.backbone": "swin_"}
        if name in MODELS.names()
        else {"model.name": f"{user_file}:{name}"}
    )
    task = make_task(load_config(["multitask"], words(keys)), torch.device("cpu"))
    batch = task.datasets().train[0]
    passes = [list(one_pass.labels) for one_pass in task.passes(batch, Progress(0, 1, 0))]
    assert passes == ([["sal"], ["depth"]] if per_task else [["sal", "edge", "depth"]])
    assert len(task.passes(batch, None)) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.name": "task_conditional"}, "needs a Swin"),
        ({"model.decoder": "task_gate"}, "set name to task_conditional"),
        ({"model.name": "multi_decoders"}, "Did you mean 'multi_decoder'"),
    ],
)
def test_parts_that_do_not_fit_a_built_in_model_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_config(["multitask"], words(keys | {"data.data_path": "."}))


def test_a_class_derived_from_the_conditional_model_still_needs_a_swin(cli, small_data, user_file, tmp_path):
    keys = {"model.name": f"{user_file}:Derived"}
    assert "needs a swin_" in cli("train", *flags("multitask", small_data("multitask"), tmp_path, keys), status=2).err
