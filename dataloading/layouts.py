"""Finding the images in a folder as people lay them out, and the labels of each."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, listing
from ..graphs import formats
from .pairing import LABEL_ENDING, partners_by_name
from .rasters import SUFFIXES, files_in, stem_of, suffix_of

_IMAGE_FOLDERS = ("images", "imagestr", "raw", "image", "img", "imgs", "ps-rgb", "rgb-pansharpen")
# Graphs come first: where both are there, the mask was drawn from the graph.
_LABEL_FOLDERS = (
    *("graphs", "vtp", "vtk", "geojson", "geojson_roads", "swc"),
    *("labels", "labelstr", "1st_manual", "masks", "seg", "mask", "label", "gt"),
)
TRAINING, VALIDATION = ("train", "training", "train_data"), ("val", "valid", "validation", "val_data")


class Sample(NamedTuple):
    name: str
    images: tuple[Path, ...]  # several hold a channel each
    labels: Path


class Layout(NamedTuple):
    samples: list[Sample]
    validation: list[Sample] | None = None  # the data's own
    patches: bool = False  # Relationformer's: graphs are in shares of the image, and neighbours in number overlap
    ignored: tuple[int, ...] = ()  # mask values


def find_images(path: Path) -> dict[str, tuple[Path, ...]]:
    """By name, from a file or a folder. In nnU-Net's folders, the files of a case's channels go together."""
    if not path.is_dir():
        return {stem_of(path): (path,)}
    files = files_in(path, SUFFIXES)
    by_channel = path.name.lower() in ("imagestr", "imagests") and any(
        stem_of(file).endswith("_0000") for file in files
    )
    found = defaultdict(list)
    for file in files:
        found[re.sub(r"_\d{4}$", "", stem_of(file)) if by_channel else stem_of(file)].append(file)
    if not by_channel and (twins := next((files for files in found.values() if len(files) > 1), None)):
        raise InputError(f"{listing(twins)} have one name. Keep one of them, or move labels to a folder of their own.")
    if not found:
        raise InputError(f"{path} holds no image. Images end in {', '.join(SUFFIXES)}; subfolders are not searched.")
    return {name: tuple(files) for name, files in found.items()}


def find_layout(path: Path, labels: Path | None, suffix: str, key: str = "data.label_path") -> Layout:
    """`labels` is a file or folder, where they are not in `path`. `key` names that setting, for messages."""
    for given in (path, labels):
        if given and not given.exists():
            raise InputError(f"{given}: no such file or folder.")
    if labels is None and (training := subfolder(path, TRAINING)):

        def part(folder: Path) -> Layout:
            return find_layout(folder, subfolder(path, [f"{folder.name.lower()}_labels"]), suffix, key)

        layout, held_out = part(training), subfolder(path, VALIDATION)
        return layout._replace(validation=part(held_out).samples if held_out else None)
    image_path = subfolder(path, _IMAGE_FOLDERS) or path
    labels = labels or subfolder(path, _LABEL_FOLDERS) or (path if path.is_dir() else None)
    if labels is None:
        raise InputError(f"{path} is one image. Name its mask or graph with {key}.")
    if labels.is_dir() and (split := subfolder(image_path, TRAINING)) and (own := subfolder(labels, TRAINING)):
        held_out, its_own = subfolder(image_path, VALIDATION), subfolder(labels, VALIDATION)
        return Layout(
            _pair(split, own, suffix, key), _pair(held_out, its_own or labels, suffix, key) if held_out else None
        )
    samples = _pair(image_path, labels, suffix, key)
    if all(re.fullmatch(r"region_\d+_sat", sample.name) for sample in samples) and len(samples) >= 20:
        return _twenty_cities(samples)
    patches = image_path.name.lower() == "raw" and all(
        re.fullmatch(r"sample_\d+_data", sample.name) for sample in samples
    )
    return Layout(samples, patches=patches, ignored=_nnunet_ignored(path / "dataset.json"))


def _twenty_cities(samples: list[Sample]) -> Layout:
    """Sat2Graph's standard split. Its test tiles are in neither part."""
    numbered = [(int(sample.name.split("_")[1]), sample) for sample in samples]
    return Layout([each for n, each in numbered if n % 10 < 8], [each for n, each in numbered if n % 20 == 18] or None)


def _nnunet_ignored(description: Path) -> tuple[int, ...]:
    if not description.is_file():
        return ()
    try:
        value = json.loads(description.read_bytes()).get("labels", {}).get("ignore")
        return () if value is None else (int(value),)
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{description} is not as nnU-Net writes it ({error}). Mend it, or move it away.") from None


def require_apart(images: Collection[Path], outputs: Collection[Path]) -> None:
    """A prediction among labels would replace them, or be trained on and scored against as the truth."""

    def folders(files: Collection[Path]) -> set[Path]:
        found = {each.resolve() for each in {file.parent for file in files}}
        return found | {each.parent for each in found if each.name.lower() in (*TRAINING, *VALIDATION, "test")}

    beside = {
        (folder.parent, name)
        for folder in folders(images)
        for name in (*(_LABEL_FOLDERS * (folder.name.lower() in _IMAGE_FOLDERS)), f"{folder.name.lower()}_labels")
    }
    for folder in folders(outputs):
        if (folder.parent, folder.name.lower()) in beside:
            raise InputError(f"--out: {folder} is where the labels of these images go. Choose another, such as found/.")
    named = {image.resolve().with_name(stem_of(image)) for image in images}
    for path in (each for each in outputs if each.suffix.lower() in formats.READERS and each.is_file()):
        if path.resolve().with_suffix("") in named and not _is_prediction(path):
            raise InputError(
                f"--out: {path} may be the labels of the image beside it. Choose another name, or delete it."
            )


def _is_prediction(path: Path) -> bool:
    try:
        return all(graph.edge_scores is not None or not len(graph.edges) for graph in formats.read_graphs(path))
    except InputError:
        return False


def subfolder(path: Path, names: Sequence[str]) -> Path | None:
    found = {each.name.lower(): each for each in path.iterdir() if each.is_dir()} if path.is_dir() else {}
    return next((found[name] for name in names if name in found), None)


def _pair(image_path: Path, label_path: Path, suffix: str, key: str) -> list[Sample]:
    def is_label(file: Path) -> bool:
        stem = stem_of(file)
        return suffix_of(file) not in SUFFIXES or bool(LABEL_ENDING.search(stem) or (suffix and stem.endswith(suffix)))

    if label_path.is_file():
        images = {name: files for name, files in find_images(image_path).items() if files != (label_path,)}
        if len(images) > 1 and suffix_of(label_path) in SUFFIXES:
            raise InputError(f"{label_path} is one mask, but {image_path} has {len(images)} images. Give a folder.")
        return [Sample(name, files, label_path) for name, files in images.items()]
    images, labels = find_images(image_path), files_in(label_path, (*SUFFIXES, *formats.READERS))
    labels = [file for file in labels if file.name != "dataset.json" and not formats.is_second_half(file)]
    if image_path == label_path:
        labels = [file for file in labels if is_label(file)]
        images = {name: files for name, files in images.items() if not is_label(files[0])}
        if suffix:  # beside the chosen labels may lie others, such as a second observer's
            chosen = {stem_of(file).removesuffix(suffix) for file in labels}
            images = {
                name: files for name, files in images.items() if name in chosen or name.rpartition("_")[0] not in chosen
            }
    if not labels or not images:
        raise InputError(
            f"{image_path}: found no {'images beside the ' if labels else ''}labels. Put images in images/ and their "
            f"labels in masks/ or graphs/, or name the labels' folder with {key}."
        )
    if suffix and not (labels := [file for file in labels if stem_of(file).endswith(suffix)]):
        raise InputError(f"{label_path}: no file's name ends in {suffix!r}, as data.label_suffix says.")
    partners = _partners(list(images), labels, suffix)
    if lonely := [images[name][0] for name, found in partners.items() if not found]:
        raise InputError(
            f"{label_path} has no labels for {listing(lonely)}. Name a label file as its image, or move the image away."
        )
    for name, found in partners.items():
        if len(found) > 1:
            raise InputError(
                f"{images[name][0]} could be labelled by {listing([file.name for file in found])}. Keep one, or give "
                f"the end of the right names, as in data.label_suffix {stem_of(found[0]).removeprefix(name) or '_gt'}."
            )
    used = {stem_of(found[0]) for found in partners.values()}
    unused = [file for file in labels if stem_of(file) not in used and file.parent != image_path]
    if unused and image_path.is_dir():
        raise InputError(f"{image_path} has no image for {listing(unused)}. Add it, or move the labels away.")
    return [Sample(name, images[name], found[0]) for name, found in partners.items()]


def _partners(names: list[str], labels: list[Path], suffix: str) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for file in labels:
        by_stem[stem_of(file).removesuffix(suffix)].append(file)
    partners = partners_by_name(names, list(by_stem))
    return {name: _graphs_first([file for stem in stems for file in by_stem[stem]]) for name, stems in partners.items()}


def _graphs_first(files: list[Path]) -> list[Path]:
    return [file for file in files if suffix_of(file) not in SUFFIXES] or files
