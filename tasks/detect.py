"""What kind of data a path holds, and the config that suits it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.loader import load_config
from unraster.dataloading.io.folders import TRAINING, subfolder
from unraster.errors import InputError, format_list
from unraster.tasks.registries import make_task

_LOOKED_AT = 24  # label files, to tell masks from classes
_SUBSTRATES = ("Cu", "Ag", "Au", "Pt", "Pd", "Ir", "Ru", "Rh", "Ni", "Al", "Pb")
_SHIPPED_CLASSES = ("H", "C", "N", "O", "F", "Cl", "Br")
_FEW_STACKS = 1000


class Setting(NamedTuple):
    key: str
    value: object
    why: str = ""


def kind_of(path: Path, given: Sequence[str] = ()) -> str:
    """The task whose data `path` looks like. `given` are the user's overrides."""
    if not path.exists() and not path.parent.is_file():
        raise InputError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return "audio" if path.suffix.lower() == ".csv" else "grasps" if _holds_clouds(path) else "afm"
    root = subfolder(path, TRAINING) or path
    names, files = (
        {each.name.lower() for each in root.iterdir()},
        sorted(each for each in root.glob("[!.]*") if each.is_file()),
    )
    if names & {"gt_sets", "imagesets", "depth", "normals"}:
        return "multitask"
    if names & {"sar", "sar.tif", "prism", "s1"} or any(root.glob("*/s1_*")) or any(root.glob("s1_*")):
        return "matching"
    if names & {"objects.json", "scene_graphs.json"} or any(
        b'"box"' in each.read_bytes() for each in list(root.glob("graphs/*.json"))[:1]
    ):
        return "scenes"
    if "meshdata" in names:
        return "grasps"
    if stored := [each for each in files if each.suffix.lower() in (".h5", ".hdf5", ".tar", ".npz")]:
        return kind_of(stored[0])
    if any(each.suffix.lower() == ".csv" for each in files) and any(
        each.suffix.lower() in (".wav", ".ogg", ".flac", ".mp3") for each in root.rglob("*")
    ):
        return "audio"
    return _kind_of_images(path, given)


def _holds_clouds(path: Path) -> bool:
    from unraster.dataloading.io.hdf5 import open_hdf5

    with suppress(OSError, ValueError, InputError):
        if path.suffix.lower() == ".npz":
            return "points" in np.load(path)
        with open_hdf5(path) as file:
            return "obj_0" in file
    return False


def _kind_of_images(path: Path, given: Sequence[str]) -> str:
    from unraster.dataloading.io.folders import LabelSearch, find_layout
    from unraster.dataloading.io.rasters import SUFFIXES, open_raster, suffix_of

    of_labels = [word for pair in zip(given[::2], given[1::2], strict=True) if "data.label" in pair[0] for word in pair]
    data: Any = load_config(["roads"], ["data.data_path", str(path)], of_labels).data
    samples = find_layout(path, LabelSearch(data.label_path, data.label_suffix, data.labels_in)).samples
    if open_raster(samples[0].images[0]).axes == 3:
        return "vessels"
    masks = [open_raster(each.labels, palette=False) for each in samples[:3] if suffix_of(each.labels) in SUFFIXES]
    values = set().union(
        *(np.unique(each.read(0 * each.size, each.size.clip(max=2048)).values).tolist() for each in masks)
    )
    return "multitask" if 3 < len(values - {255}) < 100 and max(values - {255}) < 200 else "roads"


def config_text(path: Path, task: str, given: list[str]) -> str:
    """`given` are keys that the user has set, without which some data cannot be read."""
    settings = [
        Setting("data.data_path", str(path.absolute())),
        *(Setting(*pair) for pair in zip(given[::2], given[1::2], strict=True)),
    ]
    said: list[str] = []
    found = {"afm": _of_stacks, "multitask": _of_maps}.get(task, lambda *_: ())(path, given, said)
    settings += [each for each in found if each.key not in given]

    def words() -> list[str]:
        return [
            word for key, value, _ in settings for word in (key, value if isinstance(value, str) else json.dumps(value))
        ]

    config = load_config([task], words())
    splits = make_task(config, torch.device("cpu")).datasets()
    said = [f"{len(splits.train)} training and {splits.val_samples} validation samples.", *said, *splits.notes]
    # About the recipe's length for a small set, and more for a large one.
    per_epoch = max(1, len(splits.train) // config.data.batch_size)
    usual = config.train.max_steps or (config.train.epochs or 0) * per_epoch
    steps = 2000 if config.train.init_from else int(float(f"{max(usual, 20 * per_epoch, 1000):.2g}"))
    if not any(key in given for key in ("train.epochs", "train.max_steps", "train.max_minutes")):
        settings.append(
            Setting("train.max_steps", steps, f"{steps / per_epoch:.0f} epochs; or give max_minutes in its place")
        )
        settings.append(Setting("train.val_steps", steps // 8))
    lines = [f"# {line}" for note in said for line in note.splitlines()] + [
        "# docs/config.md lists all keys.",
        f"task: {task}",
    ]
    for section in dict.fromkeys(key.partition(".")[0].lower() for key, *_ in settings):
        lines.append(f"{section}:")
        for key, value, why in (each for each in settings if each.key.lower().startswith(f"{section}.")):
            text = (
                value
                if isinstance(value, str) and (value.startswith(("[", "{")) or value == "null")
                else json.dumps(value, ensure_ascii=False)
            )
            lines.append(f"  {key.partition('.')[2]}: {text}" + (f"  # {why}" if why else ""))
    return "\n".join(lines) + "\n"


def _of_stacks(path: Path, given: list[str], said: list[str]) -> Iterator[Setting]:
    from unraster.dataloading.afm.dataset import LabelledFile
    from unraster.dataloading.afm.readers.base import ReadOptions
    from unraster.dataloading.afm.readers.sources import open_part

    data: Any = load_config(["afm"], ["data.data_path", str(path)], given).data
    counts = Counter[int]()
    options = ReadOptions(data.tip, data.axes, data.scan_pass)
    for place, parts in ((path, ["train"]), (data.val_path or path, ["val", "test"])):
        file = open_part(place, options, parts).file
        file.atom_rows()
        for start in range(0, file.samples, 4096):
            numbers = file.atoms(np.arange(start, min(start + 4096, file.samples)))[..., 4]
            counts.update(dict(zip(*(each.tolist() for each in np.unique(numbers, return_counts=True)), strict=True)))
    elements = [SYMBOLS[int(number)] for number in sorted(counts) if number in range(1, len(SYMBOLS))]
    substrate = [each for each in elements if each in _SUBSTRATES or each in data.ignore_elements]
    learned = [each for each in elements if each not in substrate]
    if unknown := [each for each in learned if each not in data.radii]:
        raise InputError(
            f"{path} has {format_list(unknown)}. Add --override data.bond_radii '{{{unknown[0]}: ANGSTROM}}'."
        )
    keys = [
        "data.data_path",
        str(path),
        "data.element_groups",
        json.dumps(learned or ["C"]),
        "data.ignore_elements",
        json.dumps(substrate),
    ]
    labelled = LabelledFile(path, load_config(["afm"], keys, given).data)  # type: ignore[arg-type]
    scans, atoms = labelled.scans, labelled.labels.read(np.arange(min(len(labelled.scans), 1000)))
    sizes = (atoms.radii > 0).sum(1)
    said.append(
        f"Stacks of {scans.shape[0]} x {scans.shape[1]} pixels of {scans.pixel_size:g} angstrom, "
        f"at {scans.heights.slices} heights. {int(sizes.min())} to {int(sizes.max())} atoms a sample, "
        f"of {format_list(learned, 20)}."
    )
    shipped = len(scans) < _FEW_STACKS and set(learned) <= set(_SHIPPED_CLASSES) and scans.heights.slices >= 6
    if len(scans) < _FEW_STACKS and not shipped:
        strangers = [each for each in learned if each not in _SHIPPED_CLASSES]
        why = f"have no class for {format_list(strangers)}" if strangers else "need six heights or more"
        said.append(f"So few stacks would best start from the shipped weights, afm-co, but those {why}.")
    yield Setting("data.element_groups", list(_SHIPPED_CLASSES) if shipped else learned, "the classes")
    if substrate:
        yield Setting("data.ignore_elements", substrate, "taken to be the substrate")
    if scans.pixel_size < 0.2 or (shipped and scans.pixel_size != 0.25):
        yield Setting("data.model_pixel_size", 0.25, "finer pixels only cost time")
    if shipped:
        yield Setting("data.model_slices", 10)
        yield Setting("train.init_from", "afm-co", "with so few stacks, the shipped weights are the better start")
        yield Setting("train.base_lr", 0.002)


def _of_maps(path: Path, given: list[str], said: list[str]) -> Iterator[Setting]:
    from unraster.dataloading.io.photos import photo_size
    from unraster.dataloading.multitask.files import find_labelled

    data: Any = load_config(["multitask"], ["data.data_path", str(path)], given).data
    photos = [each.image for each in find_labelled(path, data.labels_in)[0][:_LOOKED_AT]]
    width, height = np.median([photo_size(each) for each in photos], 0).astype(int).tolist()
    said.append(f"Photographs of about {width} x {height} pixels. A class for 'unlabelled' goes in data.ignore_values.")
    if (zoom := round(min(1, 800 / max(width, height)), 2)) < 1:
        yield Setting("data.zoom", zoom, "about 800 pixels along the longer side")
    yield Setting("data.crop", [int(np.clip(side * zoom, 32, 224)) for side in (height, width)], "height and width")
