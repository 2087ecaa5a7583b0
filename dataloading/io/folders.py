"""Finding the images in a data folder and the labels of each, in the layouts that public data sets use."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.io.pairing import LABEL_ENDING, match_labels_by_name
from unraster.dataloading.io.rasters import SUFFIXES, Raster, files_in, open_raster, stem_of, suffix_of
from unraster.errors import InputError, format_list
from unraster.graphs import formats

# Names of folders, in lower case and in the order of preference.
_IMAGE_FOLDERS = ("images", "imagestr", "raw", "image", "img", "imgs", "ps-rgb", "rgb-pansharpen")
_GRAPH_FOLDERS = ("graphs", "vtp", "vtk", "geojson", "geojson_roads", "swc")
_MASK_FOLDERS = ("labels", "labelstr", "1st_manual", "masks", "seg", "mask", "label", "gt")
TRAINING_FOLDERS = ("train", "training", "train_data")
VALIDATION_FOLDERS = ("val", "valid", "validation", "val_data")
HELD_OUT_FOLDERS = (
    *VALIDATION_FOLDERS,
    "test",
    "testing",
    "test_data",
)  # `evaluate` scores the first of these that the data has

_SAT2GRAPH_SPLIT_PERIOD = 20  # its split repeats after this many regions


class Sample(NamedTuple):
    """An image and its labels."""

    name: str
    images: tuple[Path, ...]  # one file, or one for each channel
    labels: Path  # a mask or a graph file, which may hold the labels of other images too


class Layout(NamedTuple):
    """The samples in a data folder, and what its layout says about them."""

    samples: list[Sample]  # the training part, if the data has its own split
    validation: list[Sample] | None = None  # the data's own validation part
    patches: bool = False  # Relationformer's patches: coordinates run from 0 to 1, and consecutive samples overlap
    ignored: tuple[int, ...] = ()  # the mask values that the data declares as not labelled
    note: str = ""  # for the log, about a split that the files' names imply


class LabelSearch(NamedTuple):
    """What the user has said about where the labels are."""

    path: Path | None = None  # a file or a folder, if the labels lie apart from the data
    suffix: str = ""  # how the label files' names end, with or without their file type
    chosen: Sequence[str] = ()  # the names of the label folders to use, if there are several
    key: str = "data.label_path"  # what messages call the setting that gives `path`


def find_images(path: Path) -> dict[str, tuple[Path, ...]]:
    """Return the files of each image in a folder by the image's name. A file is taken as a folder of just that image.

    An image is one file, except in nnU-Net's folders, where case_0000 and case_0001 are channels of one image.
    """
    if not path.is_dir():
        return {stem_of(path): (path,)}
    files = files_in(path, SUFFIXES)
    if not files:
        raise InputError(f"{path} holds no image. Images end in {', '.join(SUFFIXES)}; subfolders are not searched.")
    stems = [stem_of(file) for file in files]
    is_nnunet = path.name.lower() in ("imagestr", "imagests") and any(stem.endswith("_0000") for stem in stems)
    images = defaultdict(list)
    for stem, file in zip(stems, files, strict=True):
        images[re.sub(r"_\d{4}$", "", stem) if is_nnunet else stem].append(file)
    for namesakes in images.values():
        if len(namesakes) > 1 and not is_nnunet:
            raise InputError(
                f"{format_list(namesakes)} have one name. Keep one of them, or move labels to a folder of their own."
            )
    return {name: tuple(channels) for name, channels in images.items()}


class ImagesByName:
    """The images that graphs belong to: one file for all of them, or a folder in which each has its graph's name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._images = find_images(path)

    def open(self, *names: str) -> Raster:
        """Open the image with the first of `names` that the folder has."""
        if self._path.is_file():
            return open_raster(self._path)
        for name in names:
            if name in self._images:
                return open_raster(self._images[name][0])
        raise InputError(f"{self._path} has no image named {names[0]!r}. Name each prediction as its image.")


def find_layout(
    path: Path,
    search: LabelSearch = LabelSearch(),  # noqa: B008 (it is immutable)
    held_out_names: Sequence[str] = VALIDATION_FOLDERS,
) -> Layout:
    """Find the images in a file or a folder, and the labels of each.

    A split may be laid out as train/images or as images/train. Its validation part is the first of the folders
    `held_out_names` that exists.
    """
    for given in (path, search.path):
        if given and not given.exists():
            raise InputError(f"{given}: no such file or folder.")
    if search.path is None and (training := find_subfolder(path, TRAINING_FOLDERS)):
        layout = _find_layout_of_part(training, search)
        held_out = find_subfolder(path, held_out_names)
        return layout._replace(validation=_find_layout_of_part(held_out, search).samples if held_out else None)

    images = find_subfolder(path, _IMAGE_FOLDERS) or path
    labels = search.path or pick_chosen_labels(path, find_label_folders(path, search.chosen), search.chosen)
    if labels is None and not path.is_dir():
        raise InputError(f"{path} is one image. Name its mask or graph with {search.key}.")
    labels = labels or path

    training_images, training_labels = (
        find_subfolder(images, TRAINING_FOLDERS),
        find_subfolder(labels, TRAINING_FOLDERS),
    )
    if training_images and training_labels:
        layout = Layout(_find_samples(training_images, training_labels, search))
        if held_out := find_subfolder(images, held_out_names):
            held_out_labels = find_subfolder(labels, held_out_names) or labels
            return layout._replace(validation=_find_samples(held_out, held_out_labels, search))
        return layout

    samples = _find_samples(images, labels, search)
    if len(samples) >= _SAT2GRAPH_SPLIT_PERIOD and _all_named_like(samples, r"region_\d+_sat"):
        return _split_as_sat2graph(samples)
    patches = images.name.lower() == "raw" and _all_named_like(samples, r"sample_\d+_data")
    return Layout(samples, patches=patches, ignored=_read_nnunet_ignored(path / "dataset.json"))


def find_subfolders(path: Path, names: Sequence[str]) -> list[Path]:
    """Return the folders in `path` that have one of the lower-case `names` in any letter case, in that order."""
    if not path.is_dir():
        return []
    folders = [entry for entry in path.iterdir() if entry.name.lower() in names and entry.is_dir()]
    return sorted(folders, key=lambda folder: (names.index(folder.name.lower()), folder))


def find_subfolder(path: Path, names: Sequence[str]) -> Path | None:
    """Return the first of `find_subfolders`, or None."""
    return next(iter(find_subfolders(path, names)), None)


def find_part_to_score(path: Path) -> Path:
    """Return the validation, test or training part of a split folder, in that order of preference; or else `path`."""
    training = find_subfolder(path, TRAINING_FOLDERS)
    return (find_subfolder(path, HELD_OUT_FOLDERS) or training) if training else path


def find_label_folders(path: Path, chosen: Sequence[str]) -> list[Path]:
    """Return the folders in `path` that may hold labels: those that the user has `chosen`, or else the usual ones."""
    if folders := find_subfolders(path, [name.lower() for name in chosen]):
        return folders
    folders = find_subfolders(path, (*_GRAPH_FOLDERS, *_MASK_FOLDERS))
    if find_subfolder(path, ["1st_manual"]):  # DRIVE's mask/ holds the field of view
        folders = [folder for folder in folders if folder.name.lower() != "mask"]
    not_empty = [folder for folder in folders if any(folder.glob("[!.]*"))]
    return not_empty or folders[:1]


def require_chosen_labels(path: Path, names: Collection[str], chosen: Sequence[str]) -> None:
    """Raise an InputError if the user has `chosen` kinds of label, and none is among the `names` that `path` has."""
    if chosen and {name.lower() for name in names}.isdisjoint(name.lower() for name in chosen):
        available = format_list(list(names)) or "no folder of labels"
        raise InputError(
            f"data.labels_in is {format_list(chosen)}, but {path} has {available}. "
            "Name what it has, or give --override data.labels_in []."
        )


def pick_labels(places: Sequence[Path], chosen: Sequence[str]) -> Path | None:
    """Return the only one of the label folders or files `places`, or the one that is `chosen`. None if there is none.

    With several the user must choose, as any of them might hold predictions and not the truth.
    """
    chosen_names = {name.lower() for name in chosen}
    candidates = [place for place in places if place.name.lower() in chosen_names] or places
    if len(candidates) > 1:
        names = [candidate.name for candidate in candidates]
        raise InputError(
            f"{places[-1].parent} has {len(names)} kinds of label for its images: {format_list(names)}. Say which are "
            f"the truth, as in --override data.labels_in {' or '.join(names)}."
        )
    return candidates[0] if candidates else None


def pick_chosen_labels(path: Path, places: Sequence[Path], chosen: Sequence[str]) -> Path | None:
    """Return `pick_labels` of the `places` in `path`, but never another in the place of one that was `chosen`."""
    require_chosen_labels(path, [place.name for place in places], chosen)
    return pick_labels(places, chosen)


def _find_layout_of_part(part: Path, search: LabelSearch) -> Layout:
    """The labels of a folder such as train/ are inside it, or beside it in train_labels/."""
    places = [*find_subfolders(part.parent, [f"{part.name.lower()}_labels"]), *find_label_folders(part, search.chosen)]
    return find_layout(part, search._replace(path=pick_chosen_labels(part, places, search.chosen)))


def _all_named_like(samples: list[Sample], pattern: str) -> bool:
    return all(re.fullmatch(pattern, sample.name) for sample in samples)


def _split_as_sat2graph(samples: list[Sample]) -> Layout:
    """Apply the standard split of Sat2Graph's 20 US cities. Its test regions are in neither part."""
    train, val = [], []
    for sample in samples:
        region = int(sample.name.split("_")[1])
        if region % 10 < 8:
            train.append(sample)
        elif region % _SAT2GRAPH_SPLIT_PERIOD == 18:
            val.append(sample)
    note = (
        f"By their names these are Sat2Graph's regions, so its split is used: {len(train)} to train on, {len(val)} to "
        f"validate on, and {len(samples) - len(train) - len(val)} test regions that are left out."
    )
    return Layout(train, val or None, note=note)


def _read_nnunet_ignored(dataset_json: Path) -> tuple[int, ...]:
    if not dataset_json.is_file():
        return ()
    try:
        value = json.loads(dataset_json.read_bytes()).get("labels", {}).get("ignore")
        return () if value is None else (int(value),)
    except (ValueError, AttributeError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{dataset_json} is not as nnU-Net writes it ({error}). Mend it, or move it away.") from None


def _find_samples(image_path: Path, label_path: Path, search: LabelSearch) -> list[Sample]:
    """Give each image in `image_path` its labels in `label_path`. Each is a file or a folder, and they may be one."""
    images = find_images(image_path)
    if label_path.is_file():
        images = {name: files for name, files in images.items() if files != (label_path,)}
        if len(images) > 1 and suffix_of(label_path) in SUFFIXES:
            raise InputError(f"{label_path} is one mask, but {image_path} has {len(images)} images. Give a folder.")
        return [Sample(name, files, label_path) for name, files in images.items()]

    # The user's suffix may include the file type, which then tells a mask from a graph of the same name.
    label_types = (*SUFFIXES, *formats.readable_suffixes())
    file_type = next((suffix for suffix in label_types if search.suffix.lower().endswith(suffix)), "")
    ending = search.suffix[: len(search.suffix) - len(file_type)]

    labels = files_in(label_path, label_types)
    labels = [file for file in labels if file.name != "dataset.json" and not formats.is_secondary_file(file)]
    if image_path == label_path:
        images, labels = _separate_images_from_labels(images, labels, ending)
    if not labels or not images:
        missing = "images beside the labels" if labels else "labels"
        raise InputError(
            f"{image_path}: found no {missing}. Put images in images/ and their labels in masks/ or graphs/, or name "
            f"the labels' folder with {search.key}."
        )
    labels = [file for file in labels if stem_of(file).endswith(ending) and file_type in ("", suffix_of(file))]
    if not labels:
        raise InputError(f"{label_path}: no file's name ends in {search.suffix!r}, as data.label_suffix says.")

    samples = _pair_one_to_one(images, labels, ending)
    used = {sample.labels for sample in samples}
    unused = [file for file in labels if file not in used and file.parent != image_path]
    if unused and image_path.is_dir():
        raise InputError(f"{image_path} has no image for {format_list(unused)}. Add it, or move the labels away.")
    return samples


def _separate_images_from_labels(
    images: dict[str, tuple[Path, ...]], labels: list[Path], ending: str
) -> tuple[dict[str, tuple[Path, ...]], list[Path]]:
    """In one folder, every image file is a candidate for both. A mask is told by how its name ends."""

    def is_label(file: Path) -> bool:
        stem = stem_of(file)
        return suffix_of(file) not in SUFFIXES or bool(LABEL_ENDING.search(stem) or (ending and stem.endswith(ending)))

    labels = [file for file in labels if is_label(file)]
    images = {name: files for name, files in images.items() if not is_label(files[0])}
    if ending:  # beside eye_1stHO may lie a second observer's eye_2ndHO, which is no image either
        labelled = {stem_of(file).removesuffix(ending) for file in labels}
        other_labels = {name for name in images if name not in labelled and name.rpartition("_")[0] in labelled}
        images = {name: files for name, files in images.items() if name not in other_labels}
    return images, labels


def _pair_one_to_one(images: dict[str, tuple[Path, ...]], labels: list[Path], ending: str) -> list[Sample]:
    """Give each image its label file, or raise an InputError if one has none or several."""
    matches = _match_files(list(images), labels, ending)
    if unlabelled := [images[name][0] for name, files in matches.items() if not files]:
        raise InputError(
            f"{labels[0].parent} has no labels for {format_list(unlabelled)}. Name a label file as its image, or move "
            "the image away."
        )
    # A second kind of label may follow another naming rule, and makes the choice ambiguous all the same.
    matched = {file for files in matches.values() for file in files}
    second_matches = _match_files(list(images), [file for file in labels if file not in matched], ending)
    for name, files in matches.items():
        if len(candidates := files + second_matches[name]) > 1:
            endings = " or ".join(_distinguishing_ending(file, candidates) for file in candidates[:4])
            raise InputError(
                f"{images[name][0]} could be labelled by {format_list([file.name for file in candidates])}. Keep one, "
                f"or give the end of the right names, as in --override data.label_suffix {endings}."
            )
    return [Sample(name, images[name], file) for name, (file,) in matches.items()]


def _match_files(names: list[str], labels: list[Path], ending: str) -> dict[str, list[Path]]:
    labels_by_stem = defaultdict(list)
    for file in labels:
        labels_by_stem[stem_of(file).removesuffix(ending)].append(file)
    matches = match_labels_by_name(names, list(labels_by_stem))
    return {name: [file for stem in stems for file in labels_by_stem[stem]] for name, stems in matches.items()}


def _distinguishing_ending(file: Path, candidates: list[Path]) -> str:
    """Return the value of `data.label_suffix` that picks `file` from among an image's `candidates`."""
    if sum(suffix_of(candidate) == suffix_of(file) for candidate in candidates) == 1:
        return suffix_of(file)
    last_word = re.search(r"[-_. ][^-_. ]*$", stem_of(file))
    return last_word[0] if last_word else stem_of(file)
