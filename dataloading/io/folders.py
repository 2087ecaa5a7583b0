"""Finding the images in a folder as people lay them out, and the labels of each."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.io.pairing import LABEL_ENDING, partners_by_name
from unraster.dataloading.io.rasters import SUFFIXES, Raster, files_in, open_raster, stem_of, suffix_of
from unraster.errors import InputError, format_list
from unraster.graphs import formats

_IMAGE_FOLDERS = ("images", "imagestr", "raw", "image", "img", "imgs", "ps-rgb", "rgb-pansharpen")
_LABEL_FOLDERS = (
    *("graphs", "vtp", "vtk", "geojson", "geojson_roads", "swc"),
    *("labels", "labelstr", "1st_manual", "masks", "seg", "mask", "label", "gt"),
)
TRAINING, VALIDATION = ("train", "training", "train_data"), ("val", "valid", "validation", "val_data")
HELD_OUT = (*VALIDATION, "test", "testing", "test_data")  # what is scored of data with a split: the first that it has


class Sample(NamedTuple):
    name: str
    images: tuple[Path, ...]  # several hold a channel each
    labels: Path


class Layout(NamedTuple):
    samples: list[Sample]
    validation: list[Sample] | None = None  # the data's own
    patches: bool = False  # Relationformer's: graphs are in shares of the image, and neighbours in number overlap
    ignored: tuple[int, ...] = ()  # mask values
    note: str = ""  # on a split that the names of its files imply


class LabelSearch(NamedTuple):
    """What the user has said of where the labels are."""

    path: Path | None = None  # a file or a folder, where they are not in the data's own
    suffix: str = ""
    chosen: Sequence[str] = ()  # names of folders, where there are several
    key: str = "data.label_path"  # the setting that gives `path`, for messages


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
        raise InputError(
            f"{format_list(twins)} have one name. Keep one of them, or move labels to a folder of their own."
        )
    if not found:
        raise InputError(f"{path} holds no image. Images end in {', '.join(SUFFIXES)}; subfolders are not searched.")
    return {name: tuple(files) for name, files in found.items()}


class ImagesByName:
    """One image, or a folder of images that are found by the names of their graphs."""

    def __init__(self, path: Path) -> None:
        self._path, self._images = path, find_images(path)

    def open(self, *names: str) -> Raster:
        if self._path.is_file():
            return open_raster(self._path)
        if not (files := next(filter(None, map(self._images.get, names)), None)):
            raise InputError(f"{self._path} has no image named {names[0]!r}. Name each prediction as its image.")
        return open_raster(files[0])


def find_layout(path: Path, search: LabelSearch = LabelSearch(), held_out_names: Sequence[str] = VALIDATION) -> Layout:  # noqa: B008
    """The images in `path` with their labels. `held_out_names` are those of folders that may be its `validation`."""
    labels, suffix, key = search.path, search.suffix, search.key
    for given in (path, labels):
        if given and not given.exists():
            raise InputError(f"{given}: no such file or folder.")
    if labels is None and (training := subfolder(path, TRAINING)):

        def part(folder: Path) -> Layout:
            beside = subfolders(path, [f"{folder.name.lower()}_labels"])
            places = [*beside, *label_folders(folder, search.chosen)]
            return find_layout(folder, search._replace(path=chosen_kind(folder, places, search.chosen)))

        layout, held_out = part(training), subfolder(path, held_out_names)
        return layout._replace(validation=part(held_out).samples if held_out else None)
    image_path = subfolder(path, _IMAGE_FOLDERS) or path
    labels = (
        labels
        or chosen_kind(path, label_folders(path, search.chosen), search.chosen)
        or (path if path.is_dir() else None)
    )
    if labels is None:
        raise InputError(f"{path} is one image. Name its mask or graph with {key}.")
    if labels.is_dir() and (split := subfolder(image_path, TRAINING)) and (own := subfolder(labels, TRAINING)):
        held_out, its_own = subfolder(image_path, held_out_names), subfolder(labels, held_out_names)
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
    train, val = [each for n, each in numbered if n % 10 < 8], [each for n, each in numbered if n % 20 == 18]
    note = (
        f"By their names these are Sat2Graph's regions, so its split is used: {len(train)} to train on, {len(val)} to "
        f"validate on, and {len(samples) - len(train) - len(val)} test regions that are left out."
    )
    return Layout(train, val or None, note=note)


def _nnunet_ignored(description: Path) -> tuple[int, ...]:
    if not description.is_file():
        return ()
    try:
        value = json.loads(description.read_bytes()).get("labels", {}).get("ignore")
        return () if value is None else (int(value),)
    except (ValueError, AttributeError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{description} is not as nnU-Net writes it ({error}). Mend it, or move it away.") from None


def subfolders(path: Path, names: Sequence[str]) -> list[Path]:
    """Those that `path` has, in the order of `names`, whatever their letter case."""
    found = sorted(each for each in path.iterdir() if each.name.lower() in names) if path.is_dir() else []
    return sorted(filter(Path.is_dir, found), key=lambda each: names.index(each.name.lower()))


def subfolder(path: Path, names: Sequence[str]) -> Path | None:
    return next(iter(subfolders(path, names)), None)


def part_to_score(path: Path) -> Path:
    """Of a folder that is split into train/ and others, the validation part, or else the test part."""
    training = subfolder(path, TRAINING)
    return (subfolder(path, HELD_OUT) or training) if training else path


def label_folders(path: Path, chosen: Sequence[str]) -> list[Path]:
    """Those that the user has `chosen`, whatever their names, or else those with a usual name."""
    if found := subfolders(path, [name.lower() for name in chosen]):
        return found
    found = subfolders(path, _LABEL_FOLDERS)
    if subfolder(path, ["1st_manual"]):  # DRIVE's mask/ holds the field of view
        found = [each for each in found if each.name.lower() != "mask"]
    return [each for each in found if any(each.glob("[!.]*"))] or found[:1]


def require_chosen(path: Path, names: Collection[str], chosen: Sequence[str]) -> None:
    """`names` are the kinds of label that `path` has. Another is never taken in place of the one that was asked for."""
    if chosen and not {name.lower() for name in names} & {name.lower() for name in chosen}:
        raise InputError(
            f"data.labels_in is {format_list(chosen)}, but {path} has {format_list(list(names)) or 'no folder of labels'}. "
            "Name what it has, or give --override data.labels_in []."
        )


def chosen_kind(path: Path, places: Sequence[Path], chosen: Sequence[str]) -> Path | None:
    require_chosen(path, [each.name for each in places], chosen)
    return one_kind(places, chosen)


def one_kind(places: Sequence[Path], chosen: Sequence[str]) -> Path | None:
    """The one of `places` that holds the labels. Of several, any might be a prediction, so the user must choose."""
    named = [each for each in places if each.name.lower() in map(str.lower, chosen)]
    if len(named or places) > 1:
        names = [each.name for each in named or places]
        raise InputError(
            f"{places[-1].parent} has {len(names)} kinds of label for its images: {format_list(names)}. Say which are the "
            f"truth, as in --override data.labels_in {' or '.join(names)}."
        )
    return next(iter(named or places), None)


def _pair(image_path: Path, label_path: Path, suffix: str, key: str) -> list[Sample]:
    # The ending may include the file's type, which then tells a mask from a graph of the same name.
    file_type = next((each for each in (*SUFFIXES, *formats.readable_suffixes()) if suffix.lower().endswith(each)), "")
    ending, suffix = suffix, suffix[: len(suffix) - len(file_type)]

    def is_label(file: Path) -> bool:
        stem = stem_of(file)
        return suffix_of(file) not in SUFFIXES or bool(LABEL_ENDING.search(stem) or (suffix and stem.endswith(suffix)))

    if label_path.is_file():
        images = {name: files for name, files in find_images(image_path).items() if files != (label_path,)}
        if len(images) > 1 and suffix_of(label_path) in SUFFIXES:
            raise InputError(f"{label_path} is one mask, but {image_path} has {len(images)} images. Give a folder.")
        return [Sample(name, files, label_path) for name, files in images.items()]
    images, labels = find_images(image_path), files_in(label_path, (*SUFFIXES, *formats.readable_suffixes()))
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
    labels = [file for file in labels if stem_of(file).endswith(suffix) and file_type in ("", suffix_of(file))]
    if not labels:
        raise InputError(f"{label_path}: no file's name ends in {ending!r}, as data.label_suffix says.")
    partners = _partners(list(images), labels, suffix)
    # Two kinds of label may follow different rules of naming.
    used = {file for found in partners.values() for file in found}
    for name, found in _partners(list(images), [file for file in labels if file not in used], suffix).items():
        partners[name] += found if partners[name] else []
    if lonely := [images[name][0] for name, found in partners.items() if not found]:
        raise InputError(
            f"{label_path} has no labels for {format_list(lonely)}. Name a label file as its image, or move the image away."
        )
    for name, found in partners.items():
        if len(found) > 1:
            endings = " or ".join(_own_ending(file, found) for file in found[:4])
            raise InputError(
                f"{images[name][0]} could be labelled by {format_list([file.name for file in found])}. Keep one, or give "
                f"the end of the right names, as in --override data.label_suffix {endings}."
            )
    unused = [file for file in labels if file not in used and file.parent != image_path]
    if unused and image_path.is_dir():
        raise InputError(f"{image_path} has no image for {format_list(unused)}. Add it, or move the labels away.")
    return [Sample(name, images[name], found[0]) for name, found in partners.items()]


def _partners(names: list[str], labels: list[Path], suffix: str) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for file in labels:
        by_stem[stem_of(file).removesuffix(suffix)].append(file)
    partners = partners_by_name(names, list(by_stem))
    return {name: [file for stem in stems for file in by_stem[stem]] for name, stems in partners.items()}


def _own_ending(file: Path, rivals: list[Path]) -> str:
    """What tells `file` from the other labels of its image."""
    if sum(suffix_of(each) == suffix_of(file) for each in rivals) == 1:
        return suffix_of(file)
    last_word = re.search(r"[-_. ][^-_. ]*$", stem_of(file))
    return last_word[0] if last_word else stem_of(file)
