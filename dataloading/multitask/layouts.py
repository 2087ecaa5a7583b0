"""Finding photographs and their label files: in the folders of NYUD and PASCAL-Context, or in plain ones."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from unraster.configs.multitask import MAP_NAMES
from unraster.dataloading.io.folders import (
    TRAINING_FOLDERS,
    VALIDATION_FOLDERS,
    find_images,
    find_subfolder,
    find_subfolders,
    pick_labels,
    require_chosen_labels,
)
from unraster.dataloading.io.pairing import match_labels_by_name
from unraster.dataloading.io.rasters import files_in
from unraster.errors import InputError, format_list

CLASSES_OF_LAYOUT = {"nyud": 40, "pascal": 21}
_FOLDER_NAMES = {
    "semseg": ("segmentation", "semseg", "labels", "masks"),
    "human_parts": ("human_parts",),
    "sal": ("sal", "saliency"),
    "normals": ("normals",),
    "edge": ("edge", "edges"),
    "depth": ("depth",),
}


class LabelledPhoto(NamedTuple):
    """The files of one photograph and of its labels."""

    image: Path
    label_files: dict[str, Path]  # by map; edges are derived from the classes if both name the same file
    layout: Literal["plain", "nyud", "pascal"] = "plain"


def find_photos(folder: Path, labels_in: Sequence[str] = ()) -> tuple[list[LabelledPhoto], list[LabelledPhoto]]:
    """Return the training photographs, and those of the data's own validation part, which may be none.

    `labels_in` names the folder to use for a map that has several.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds images/ and a folder for each kind of label.")
    for lists, find_files in ((folder / "gt_sets", _nyud_files), (folder / "ImageSets" / "Context", _pascal_files)):
        if lists.is_dir():
            train = [find_files(folder, stem) for stem in _read_stems(lists / "train.txt")]
            val = [find_files(folder, stem) for stem in _read_stems(lists / "val.txt")]
            return (train, val) if train else (val, [])
    if not (train_folder := find_subfolder(folder, TRAINING_FOLDERS)):
        return _find_plain_photos(folder, labels_in), []
    val_folder = find_subfolder(folder, VALIDATION_FOLDERS)
    return _find_plain_photos(train_folder, labels_in), _find_plain_photos(val_folder, labels_in) if val_folder else []


def labelled_maps(photos: Sequence[LabelledPhoto]) -> list[str]:
    """Return the names of the maps that at least one of the photographs has a label for."""
    return [name for name in MAP_NAMES if any(name in photo.label_files for photo in photos)]


def _read_stems(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").split() if path.is_file() else []


def _nyud_files(root: Path, stem: str) -> LabelledPhoto:
    folders = {"semseg": "segmentation", "normals": "normals", "edge": "edge", "depth": "depth"}
    label_files = {
        name: _only_existing(root / folder / f"{stem}.png", root / folder / f"{stem}.npy")
        for name, folder in folders.items()
        if (root / folder).is_dir()
    }
    image = _first_existing(root / "images" / f"{stem}.png", root / "images" / f"{stem}.jpg")
    return LabelledPhoto(image, label_files, "nyud")


def _pascal_files(root: Path, stem: str) -> LabelledPhoto:
    files = {
        "semseg": _first_existing(*(root / "semseg" / part / f"{stem}.png" for part in ("VOC12", "pascal-context"))),
        "human_parts": root / "human_parts" / f"{stem}.mat",
        "sal": root / "sal_distill" / f"{stem}.png",
        "normals": root / "normals_distill" / f"{stem}.png",
        "edge": root / "pascal-context" / "trainval" / f"{stem}.mat",
    }
    label_files = {name: file for name, file in files.items() if (root / file.relative_to(root).parts[0]).is_dir()}
    return LabelledPhoto(root / "JPEGImages" / f"{stem}.jpg", label_files, "pascal")


def _first_existing(*paths: Path) -> Path:
    """If none exists, return the first, which is reported as missing when it is read."""
    return next((path for path in paths if path.is_file()), paths[0])


def _only_existing(*paths: Path) -> Path:
    if len(existing := sorted({path for path in paths if path.is_file()})) > 1:
        raise InputError(f"{format_list(existing)} both label one image. Keep one of them.")
    return _first_existing(*paths)


def _find_plain_photos(root: Path, labels_in: Sequence[str]) -> list[LabelledPhoto]:
    if not (image_folder := find_subfolder(root, ("images", "image", "rgb"))):
        raise InputError(f"{root} has no folder images/. Put the photographs there, and each kind of label beside it.")
    photos = {stem: LabelledPhoto(files[0], {}) for stem, files in find_images(image_folder).items()}
    label_folders = {name: find_subfolders(root, folder_names) for name, folder_names in _FOLDER_NAMES.items()}
    require_chosen_labels(root, [folder.name for folders in label_folders.values() for folder in folders], labels_in)
    for name, folders in label_folders.items():
        if label_folder := pick_labels(folders, labels_in):
            for stem, file in _pair_labels(list(photos), image_folder, label_folder).items():
                photos[stem].label_files[name] = file
    for photo in photos.values():
        if "semseg" in photo.label_files and not label_folders["edge"]:
            photo.label_files["edge"] = photo.label_files["semseg"]
    return list(photos.values())


def _pair_labels(image_stems: list[str], image_folder: Path, label_folder: Path) -> dict[str, Path]:
    """Return the label file of each image that has one."""
    files: dict[str, Path] = {}
    for file in files_in(label_folder, (".png", ".tif", ".tiff", ".bmp", ".npy")):
        files[file.stem] = _only_existing(files.get(file.stem, file), file)
    if not files:
        raise InputError(f"{label_folder} holds no label that can be read. Save them as PNG, TIFF, BMP or .npy.")
    # Where only some images have labels, a number says too little unless it is all that tells them apart.
    by_number = len(files) == len(image_stems) or len({re.sub(r"\d+", "", stem) for stem in image_stems}) == 1
    partners = match_labels_by_name(image_stems, list(files), by_number=by_number)
    if unused := sorted(set(files).difference(*partners.values())):
        raise InputError(
            f"{image_folder} has no image for {format_list(unused)} in {label_folder}. Name each as its image."
        )
    for stem, label_stems in partners.items():
        if len(label_stems) > 1:
            raise InputError(f"{label_folder} has {format_list(label_stems)} for {stem}. Keep one of them.")
    return {stem: files[label_stems[0]] for stem, label_stems in partners.items() if label_stems}
