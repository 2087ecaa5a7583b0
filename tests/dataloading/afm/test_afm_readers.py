"""One chiral pattern, in every layout that stacks come in."""

import gc
import io
import json
import tarfile

import h5py
import numpy as np
import pytest
import torch
from afm_results import assert_finds, predict_graphs, read_graphs
from PIL import Image
from running import checkpoint, logged, python, run_folder, train_flags
from scan_files import write_nanonis
from scipy import ndimage
from synthetic import SLICES, render, write_stacks

import unraster
from unraster.dataloading.afm.heights import HeightResampler, HeightSpec
from unraster.dataloading.afm.readers import shards
from unraster.dataloading.afm.readers.base import ReadOptions
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.afm.readers.parts import has_part, open_part
from unraster.errors import InputError

SHAPE, SPACING = (72, 40), (0.125, 0.2)
SQUARE = (72, 64), (0.125, 0.125)


def open_file(path, tip, *parts):
    return open_part(path, ReadOptions(tip), parts).file


def png(values):
    file, low = io.BytesIO(), values.min()
    Image.fromarray(np.rot90(255 * (values - low) / np.ptp(values)).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def write_shard(path, molecules, comment="Scan window: [[0 0 6.5], [8.875 7.8 8.0]], Amplitude: 1.0", tip=".0"):
    with tarfile.open(path, "w") as archive:
        for number, rows in enumerate(molecules):
            stack, atoms = render(rows, SHAPE, SPACING), [f"{z:g}\t{x}\t{y}\t{h + 3}\t{q}\t" for x, y, h, q, z in rows]
            members = {f"{number}.{k:02}{tip}.png": png(stack[..., k]) for k in range(SLICES)}
            members[f"{number}.xyz"] = "\n".join([str(len(rows)), comment, *atoms]).encode()
            for name, contents in members.items():
                (member := tarfile.TarInfo(name)).size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
    return path


def write_sxm(folder, stack, heights, way="up", direction="both"):
    """The names are in neither the heights' order nor its reverse."""
    folder.mkdir()
    for number, height in enumerate(heights):
        image = stack[..., number]
        channels = {"Z": np.full_like(image, height * 1e-10 - 3e-9), "Frequency_Shift": image}
        write_nanonis(folder / f"scan{(5 * number + 2) % 13:03}.sxm", channels, direction, SCAN_DIR=way)
    return folder


def write_layout(layout, rows, folder):
    """The path, and the flags that it needs."""
    stack, square, falling = render(rows, SHAPE, SPACING), render(rows, *SQUARE), -0.1 * np.arange(SLICES)
    path, size = folder / "scan", ("--pixel-size", 0.125)
    match layout.split():
        case ["npz", *spoilt]:
            stack[3, 5, 4] += 1000 * bool(spoilt)
            np.savez(path, data=stack, lengthX=9.0, lengthY=8.0)
            return (path.with_suffix(".npz"),)
        case ["npy", kind]:
            np.save(
                path, {"first": square.transpose(2, 0, 1), "batch": square[None], "reversed": square[..., ::-1]}[kind]
            )
            return path.with_suffix(".npy"), *size, *(("--order", "near-first") if kind == "reversed" else ())
        case ["png"]:
            path.mkdir()
            for number in range(SLICES):
                (path / f"Ice_2_1_{number + 7}.png").write_bytes(png(square[..., number]))
            return path, *size
        case ["tar", "window"]:
            return (write_shard(path.with_suffix(".tar"), [rows]),)
        case ["tar", "lattice"]:
            return (write_shard(path.with_suffix(".tar"), [rows], 'Lattice="8.875 0 0 0 7.8 0 0 0 9"', ""),)
        case ["graph-afm"]:
            with h5py.File(path.with_suffix(".h5"), "w") as file:
                file["test/X"] = np.stack([square, 0 * square])[None]
            return path.with_suffix(".h5"), *size
        case ["hdf5", "rising"]:
            window = np.float32([[[0, 0, 6.5], [8.875, 7.8, 7]]])
            return (write_stacks(path.with_suffix(".h5"), [rows], x=stack[None, None, ..., ::-1], sw=window),)
        case ["sxm", "finer"]:
            return (write_sxm(path, ndimage.zoom(stack, (1, 1, 11 / 6), order=1), -0.05 * np.arange(11)),)
        case ["sxm", way, direction]:
            return (write_sxm(path, stack, falling, way, direction),)


@pytest.fixture
def chiral(molecules):
    """Its mirror image has other elements at its places."""
    return next(rows for rows in molecules if len(rows) == 5 and len(set(rows[:, 4])) > 3)


@pytest.mark.parametrize(
    "layout",
    [
        *("npz", "npz spiked", "npy first", "npy batch", "npy reversed", "png", "tar window", "tar lattice"),
        *(
            "graph-afm",
            "hdf5 rising",
            "sxm up both",
            "sxm down both",
            "sxm up backward",
            "sxm down forward",
            "sxm finer",
        ),
    ],
)
def test_every_layout_gives_the_molecule_and_not_its_mirror_image(cli, trained, chiral, tmp_path, layout):
    (graph,) = predict_graphs(cli, trained, *write_layout(layout, chiral, tmp_path))
    assert_finds(graph, chiral, tolerance=0.3)


def test_the_files_of_a_series_may_be_named_one_by_one(cli, trained, chiral, tmp_path):
    (folder,) = write_layout("sxm up both", chiral, tmp_path)
    cli("predict", trained, *folder.iterdir(), "--out", tmp_path / "a.json")
    assert len(json.loads((tmp_path / "a.json").read_text())["nodes"]) == 5


def test_what_a_file_does_not_say_is_asked_for_or_stated(cli, trained, chiral, tmp_path):
    def said(path, *flags, status=2):
        return cli("predict", trained, path, "--out", tmp_path / "a.json", "--overwrite", *flags, status=status).err

    path, *size = write_layout("npy batch", chiral, tmp_path)
    assert "Give --pixel-size" in said(path)
    assert "0.1 angstrom apart (--z-step), and the farthest first (--order)" in said(path, *size, status=0)
    assert "taken to be" not in said(path, *size, "--z-step", 0.1, "--order", "far-first", status=0)
    fading = [ndimage.gaussian_filter(render(chiral, *SQUARE)[..., -1], 3 * number) for number in range(SLICES)]
    np.save(path, np.stack(fading))
    assert "the other way round. Say which it is: --order near-first" in said(path, *size)
    (folder,) = write_layout("sxm up both", chiral, tmp_path)
    assert "has 1 height(s)" in said(next(folder.iterdir()))
    for file in sorted(folder.iterdir())[:2]:
        file.write_bytes(file.read_bytes()[:-12000])
    assert said(folder).count("cannot be read as a Nanonis scan") == 2


@pytest.mark.parametrize(
    ("heights", "steps", "wanted"),
    [
        ([0.9, 0.6, 0.3, 0], (0.1, 0.1), [0.2, 0.1, 0]),
        ([0, 0.9, 0.3, 0.6], (0.1, 0.3), [0.6, 0.3, 0]),
        ([0.1, 0.1, 0.05, 0], (0.1, 0.1), [0.1, 0.1, 0]),
    ],
)
def test_heights_are_taken_from_the_nearest_at_the_models_step(tmp_path, heights, steps, wanted):
    stack = torch.tensor(heights)[:, None, None].expand(1, 4, 16, 16)
    file = InMemoryStacks(tmp_path, np.zeros((1, 16, 16, 4)), heights=np.array(heights) + 5)
    found = HeightResampler(file, HeightSpec(3, steps), 0.25).resample(stack, np.arange(1))
    assert found[0, :, 0, 0].tolist() == pytest.approx(wanted, abs=1e-6)


def test_shards_are_indexed_once_and_trained_on_with_their_own_split(cli, molecules, tmp_path, monkeypatch):
    (folder := tmp_path / "shards").mkdir()
    for name, some in {
        "K-1_train_0": molecules[:5],
        "K-1_train_1": molecules[5:8],
        "K-1_val_0": molecules[8:10],
    }.items():
        write_shard(folder / f"{name}.tar", some)
    keys = {"train__max_steps": 4, "data__num_workers": 1, "data__model_pixel_size": 0.25}
    assert "8 training and 2 validation" in cli("train", *train_flags(folder, tmp_path, **keys)).err
    assert np.isfinite(logged(tmp_path, "val_loss")[0]["val_loss"])
    monkeypatch.setattr(shards, "tarfile", None)
    atoms = open_file(folder, 0, "train").atoms(np.array([6, 2]))
    for found, rows in zip(atoms, (molecules[6], molecules[2]), strict=True):
        np.testing.assert_allclose(found[: len(rows)], rows + np.array([0, 0, 3, 0, 0]), atol=1e-5)


@pytest.mark.parametrize("kept", [0.5, 0.503])
def test_a_shard_that_was_cut_is_refused(cli, trained, molecules, tmp_path, kept):
    path = write_shard(tmp_path / "a.tar", molecules[:4])
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert "a.tar cannot be read as a tar shard" in cli("evaluate", trained, path, status=2).err


def test_graph_afms_groups_are_its_split_and_its_window_is_the_usual_one(cli, trained, molecules, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for group, some in {"train": molecules[:3], "val": molecules[3:5], "test": molecules[5:6]}.items():
            moved = [np.pad(rows + np.array([5, 5, 2, 0, 0]), ((0, 5 - len(rows)), (0, 0))) for rows in some]
            stacks = [render(rows + np.array([3, 3, 0, 0, 0]), (128, 128), (16 / 127,) * 2) for rows in some]
            file[f"{group}/X"], file[f"{group}/xyz"] = np.array(stacks)[:, None], moved
    assert (
        "3 training and 2 validation" in cli("train", *train_flags(tmp_path / "a.h5", tmp_path, train__max_steps=1)).err
    )
    with h5py.File(tmp_path / "a.h5"):  # as a program that uses us may have it
        for path, samples in ((tmp_path / "a.h5", 1), (tmp_path / "a.h5/train", 3)):
            assert (
                json.loads(cli("evaluate", trained, path, "--json", "--out", tmp_path, "--overwrite").out)["node_f1"]
                == 1
            )
            assert f"Scored on {samples} sample" in (tmp_path / "report.html").read_text()
    sized = cli("evaluate", trained, tmp_path / "a.h5", "--json", "--override", "data.pixel_size", 0.126)
    assert json.loads(sized.out)["node_f1"] == 1
    cli("export", trained, "--out", tmp_path / "b.pt", "--override", "data.origin", "[-8, -8]", "data.pixel_size", 0.25)
    assert json.loads(cli("evaluate", tmp_path / "b.pt", tmp_path / "a.h5", "--json").out)["node_f1"] == 1
    assert_finds(
        *predict_graphs(cli, tmp_path / "b.pt", tmp_path / "a.h5")[-1:], molecules[5] + np.array([5, 5, 0, 0, 0])
    )


def write_pictures(folder, names):
    for value, name in enumerate(names):
        Image.fromarray(np.uint8(value * np.tri(24))).save(folder / name)
    return folder


@pytest.mark.parametrize(
    "names",
    [
        [f"z_{4.6 + 0.1 * each:.1f}.png" for each in range(10)],
        [f"z_{4 + 0.05 * each:g}.png" for each in range(6)],
        [f"1.{each}.png" for each in range(7, 13)],
        ["a8.tiff", "a9.tif", "a10.tif", "a11.TIFF"],
    ],
)
def test_pictures_go_by_their_numbers_or_heights(tmp_path, names):
    contrast = open_file(write_pictures(tmp_path, names), 0).pixels(np.array([0]))[0].std((0, 1))
    assert contrast.argsort().tolist() == list(range(len(names)))


def test_a_missing_slice_is_refused(tmp_path):
    with pytest.raises(InputError, match="none missing"):
        open_file(write_pictures(tmp_path, ["0.png", "1.png", "3.png"]), 0)


@pytest.mark.parametrize(("step", "flags"), [(0.002, ()), (0.1, ("--order", "far-first"))])
def test_a_series_goes_by_its_numbers_where_z_only_drifts_or_the_order_is_given(
    cli, trained, chiral, tmp_path, step, flags
):
    folder = write_sxm(tmp_path / "scan", render(chiral, SHAPE, SPACING), -step * np.arange(SLICES))
    for number in range(SLICES):
        (folder / f"scan{(5 * number + 2) % 13:03}.sxm").rename(folder / f"a{number + 7}.sxm")
    assert_finds(*predict_graphs(cli, trained, folder, *flags), chiral, tolerance=0.3)


@pytest.mark.parametrize("name", ["training", "mine"])
def test_files_for_validation_and_test_are_never_trained_on(molecules, tmp_path, name):
    for count, each in enumerate((name, "validation", "test"), 1):
        write_stacks(tmp_path / f"{each}.h5", molecules[:count])
    assert [open_file(tmp_path, 0, part).samples for part in ("train", "val", "test")] == [1, 2, 3]


def test_a_folder_is_read_whole_or_asks_what_a_file_is_for(molecules, tmp_path):
    stack = render(molecules[0], *SQUARE)
    np.savez(tmp_path / "a.npz", data=stack)
    np.save(tmp_path / "b.npy", stack)
    assert open_file(tmp_path, 0).samples == 2
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["train/X"], file["val/X"] = stack[None, None], np.array([[stack]] * 3)
    assert (has_part(tmp_path, "val"), open_file(tmp_path, 0, "val").samples) == (True, 3)
    with pytest.raises(InputError, match=r"a\.npz, b\.npy do not say whether they are to train on"):
        open_file(tmp_path, 0, "train")


def test_an_array_gives_the_tip_that_is_asked_for(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(1, 2, 20, 20, 4)) * [[[[1]]], [[[100]]]])
    assert [open_file(tmp_path / "a.npy", tip).pixels(np.arange(1)).std() for tip in (0, 1)] == pytest.approx(
        [1, 100], 0.1
    )
    with pytest.raises(InputError, match="2 tip"):
        open_file(tmp_path / "a.npy", 2)


@pytest.mark.parametrize("elsewhere", [b"SCAN_OFFSET:\n5E-8 0", b"SCAN_ANGLE:\n90\n:SCAN_OFFSET:\n0 0"])
def test_scans_of_another_place_or_angle_are_no_part_of_a_series(chiral, tmp_path, elsewhere):
    (folder,) = write_layout("sxm up both", chiral, tmp_path)
    last = max(folder.iterdir())
    last.write_bytes(last.read_bytes().replace(b"SCAN_OFFSET:\n0 0", elsewhere))
    with pytest.raises(InputError, match=f"{last.name} were scanned at another place or angle"):
        open_file(folder, 0)


def test_what_an_array_lacks_may_be_given_by_flags_or_by_keys(cli, trained, chiral, tmp_path):
    np.save(path := tmp_path / "a.npy", render(chiral, SHAPE, SPACING)[..., ::-1])
    keys = ("--override", "data.pixel_size", 0.125, "data.order", "near-first")
    by_keys = predict_graphs(cli, trained, path, "--pixel-size-y", 0.2, *keys)
    assert_finds(*by_keys, chiral, tolerance=0.3)
    refused = cli("predict", trained, path, "--out", tmp_path / "a.json", "--z-step", 10, *keys, status=2).err
    assert "in angstrom: 10 pm is 0.1" in refused


def test_a_run_that_assumed_its_step_remembers_it_and_does_not_impose_its_order(
    cli, trained, stacks, molecules, tmp_path
):
    with h5py.File(stacks) as file:
        turned = write_stacks(tmp_path / "turned.h5", molecules, x=file["x"][:][..., ::-1], sw=file["sw"][:][..., :2])
        windows = file["sw"][:] * [1, 1, 0] + [[0, 0, 7], [0, 0, 6.5]]
    keys = {"data__order": "near-first", "train__init_from": trained, "train__base_lr": 1e-6}
    cli("train", *train_flags(turned, tmp_path, train__max_steps=1, **keys))
    assert checkpoint(tmp_path)["task"]["z_steps"] == pytest.approx((0.1, 0.1))
    for path in (turned, write_stacks(tmp_path / "recorded.h5", molecules, sw=windows)):
        assert json.loads(cli("evaluate", run_folder(tmp_path), path, "--json").out)["node_f1"] > 0.9


def test_answers_are_named_after_their_files_and_samples(cli, trained, stacks, chiral, tmp_path):
    cli("predict", trained, *write_layout("npz", chiral, tmp_path), "--out", tmp_path / "found/{name}.xyz")
    cli("predict", trained, stacks, "--index", 5, 12, "--out", tmp_path / "found/{name}.xyz")
    assert sorted(each.stem for each in (tmp_path / "found").iterdir()) == ["scan", "stacks_05", "stacks_12"]
    cli("evaluate", trained, stacks, "--save-outputs", "--out", tmp_path / "scored")
    assert len((tmp_path / "scored/outputs_predicted.jsonl").read_text().splitlines()) == 24


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["a", "b", "tip_test_3"], r"whether the names of tip_test_3\.h5 mean a split"),
        (["train", "train_and_test"], r"train_and_test\.h5 mean a split"),
        (["val", "test"], "by their names are held out"),
    ],
)
def test_a_split_is_not_guessed(molecules, tmp_path, names, said):
    for name in names:
        write_stacks(tmp_path / f"{name}.h5", molecules[:1])
    with pytest.raises(InputError, match=said):
        open_file(tmp_path, 0, "train")


def test_a_split_by_names_is_stated_and_a_word_within_a_word_is_none(cli, trained, molecules, tmp_path):
    for name in ("latest", "interval"):
        write_stacks(tmp_path / f"{name}.h5", molecules[:2])
    assert "Scored on 4 samples" in cli("evaluate", trained, tmp_path).out
    write_stacks(tmp_path / "test.h5", molecules[:3])
    printed = cli("evaluate", trained, tmp_path)
    assert "test.h5 to score, and not interval.h5, latest.h5" in printed.err
    assert f"Scored on 3 samples of {tmp_path} (test.h5)" in printed.out


def test_a_validation_file_in_the_training_folder_is_not_trained_on(cli, molecules, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name, some in {"a": molecules[:5], "b": molecules[5:7]}.items():
        write_stacks(folder / f"{name}.h5", some)
    keys = {"data__val_path": folder / "b.h5", "train__max_steps": 1}
    said = cli("train", *train_flags(folder, tmp_path, **keys)).err
    assert ("5 training and 2 validation" in said, "training data too" in said) == (True, False)
    write_stacks(folder / "b.h5", molecules[4:7])
    assert (
        "1 validation sample(s) are in the training" in cli("train", *train_flags(folder, tmp_path / "b", **keys)).err
    )


@pytest.mark.parametrize("axes", ["xyz", "yxz", "zxy", "zyx"])
def test_the_axes_of_an_array_can_be_named(cli, trained, chiral, tmp_path, axes):
    np.save(tmp_path / "a.npy", render(chiral, *SQUARE).transpose(["xyz".index(axis) for axis in axes]))
    assert_finds(*predict_graphs(cli, trained, tmp_path / "a.npy", "--pixel-size", 0.125, "--axes", axes), chiral)


def test_axes_that_have_to_be_assumed_are_stated_or_asked_for(tmp_path):
    np.savez(tmp_path / "narrow.npz", data=np.zeros((16, 64, 20)))
    assert (open_file(tmp_path / "narrow.npz", 0).shape, open_file(tmp_path / "narrow.npz", 0).slices) == ((16, 64), 20)
    np.save(tmp_path / "first.npy", np.zeros((6, 64, 64)))
    assert "mirrored: give --axes zyx" in open_file(tmp_path / "first.npy", 0).notes[0]
    np.save(tmp_path / "unclear.npy", np.zeros((16, 64, 20)))
    with pytest.raises(InputError, match="Say which with --axes"):
        open_file(tmp_path / "unclear.npy", 0)


def test_nanonis_slices_whose_window_has_moved_are_shifted_back(cli, trained, chiral, tmp_path):
    steps = np.outer(np.arange(SLICES), [0.25, -0.2])
    stack = np.stack([render(chiral, SHAPE, SPACING, step)[..., k] for k, step in enumerate(steps)], -1)
    folder = write_sxm(tmp_path / "scan", stack, -0.1 * np.arange(SLICES))
    for number, (x, y) in enumerate(steps * 1e-10):
        path = folder / f"scan{(5 * number + 2) % 13:03}.sxm"
        contents = path.read_bytes().replace(b"SCAN_OFFSET:\n0 0", f"SCAN_OFFSET:\n{x} {y}".encode())
        path.unlink()
        (folder / f"A{number}.SXM").write_bytes(contents)
    assert_finds(*predict_graphs(cli, trained, folder), chiral, tolerance=0.3)
    assert len(unraster.load(trained).predict(sorted(folder.iterdir())).positions) == len(chiral)


def test_the_pass_of_a_multi_pass_scan_is_asked_for(chiral, tmp_path):
    (folder,) = write_layout("sxm up both", chiral, tmp_path)
    wanted = open_file(folder, 0).pixels(np.arange(1))
    for number in range(SLICES):
        path = folder / f"scan{(5 * number + 2) % 13:03}.sxm"
        contents = path.read_bytes().replace(b"\tFrequency_Shift", b"\t[P2]_Frequency_Shift")
        path.unlink()
        (folder / f"a{number}.sxm").write_bytes(contents.replace(b"\tZ\t", b"\t[P1]_Frequency_Shift\t"))
    with pytest.raises(InputError, match=r"\[P1\], \[P2\].*data\.scan_pass 2"):
        open_file(folder, 0)
    first, second = (open_part(folder, ReadOptions(scan_pass=each)).file.pixels(np.arange(1)) for each in (1, 2))
    assert (np.array_equal(first, wanted), np.array_equal(second, wanted)) == (False, True)


def test_messages_spell_an_option_as_its_user_would(cli, trained, chiral, tmp_path):
    np.save(tmp_path / "unclear.npy", np.zeros((16, 64, 20)))
    assert "with data.axes xyz" in cli("evaluate", trained, tmp_path / "unclear.npy", status=2).err
    assert (
        "with --axes xyz"
        in cli("predict", trained, tmp_path / "unclear.npy", "--out", tmp_path / "a.json", status=2).err
    )
    with pytest.raises(InputError, match="with axes= xyz"):
        unraster.load(trained).predict(tmp_path / "unclear.npy")
    path = write_stacks(tmp_path / "a--order.h5", [chiral], sw=None)
    notes = cli("evaluate", trained, path, "--override", "data.pixel_size", 0.25).err
    assert f"{path} records no heights" in notes
    assert "apart (data.z_step), and the farthest first (data.order)" in notes


def test_a_shards_labels_are_read_as_loosely_as_ml_spm_writes_them():
    text = "3\nProperties=species:S:1:pos:R:3:mulliken_charge:R:1\n6 1 2 3 -9 0 0\nh 4 5 6\nO 7 8 nan 0.5\nthe end"
    wanted = [[1, 2, 3, -9, 6], [4, 5, 6, 0, 1], [7, 8, np.nan, 0.5, 8]]
    np.testing.assert_array_equal(shards._parse_label(text.encode(), "a.xyz").atoms, wanted)
    assert shards._parse_label(b"0\n\n", "a.xyz").atoms.shape == (0, 5)
    for bad in (b"", b"2\n\nC 0 0 0", b"1\n\nC 0 0", b"\xff"):
        with pytest.raises(InputError, match=r"a\.xyz"):
            shards._parse_label(bad, "a.xyz")


TOY_FORMATS = """
import numpy as np

from unraster.dataloading.afm.readers.base import FORMATS, StackFormat
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.afm.readers.series import order_slice_files


@FORMATS.register("toy_stack")
class ToyStack(StackFormat):
    suffixes = (".stack",)

    def open(self, source, options):
        values = np.fromfile(source.path, np.float32).reshape(1, 72, 40, -1)
        return InMemoryStacks(source.path, values, spacing=(0.125, 0.2))


@FORMATS.register("toy_slices")
class ToySlices(StackFormat):
    suffixes = (".slice",)
    one_file_per_height = True

    def open(self, source, options):
        slices = [np.loadtxt(source.slice_files[index]) for index in order_slice_files(source)]
        heights = [-0.1 * number for number in range(len(slices))]
        return InMemoryStacks(source.path, np.stack(slices, -1)[None], spacing=(0.125, 0.2), heights=heights)
"""


def test_a_format_is_one_new_file_in_the_package_of_readers(trained, chiral, tmp_path):
    for name in ("readers", "stacks", "series", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "readers/toy.py").write_text(TOY_FORMATS)
    stack = render(chiral, SHAPE, SPACING)
    stack.tofile(tmp_path / "stacks/a.STACK")
    for number in range(SLICES):
        np.savetxt(tmp_path / f"series/z{number + 7}.slice", stack[..., number])
    for folder in ("stacks", "series"):
        (tmp_path / folder / "preview.png").write_bytes(png(stack[..., 0]))

    code = "import sys; from unraster.commands import main; from unraster.dataloading.afm import readers; "
    code += "readers.__path__.append(sys.argv[1]); sys.exit(main(sys.argv[2:]))"
    inputs = [tmp_path / name for name in ("stacks", "stacks/a.STACK", "series", "empty")]
    _, error = python(
        "-c", code, tmp_path / "readers", "predict", trained, *inputs, "--out", tmp_path / "a.jsonl", status=2
    )
    assert ".png, .slice, .stack, .sxm" in error
    graphs = read_graphs(tmp_path / "a.jsonl")
    assert len(graphs) == 3
    for graph in graphs:
        assert_finds(graph, chiral, tolerance=0.3)


def test_a_command_leaves_no_file_open_for_the_garbage_collector(cli, molecules, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name in ("train_1", "train_2", "val"):
        write_stacks(folder / f"{name}.h5", molecules[:3])
    gc.disable()
    try:
        cli("train", *train_flags(folder, tmp_path, train__max_steps=1, data__cache_mb=0))
        cli("evaluate", run_folder(tmp_path))
        for path in folder.iterdir():
            h5py.File(path, "w").close()
    finally:
        gc.enable()
