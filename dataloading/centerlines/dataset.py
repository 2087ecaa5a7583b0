"""Opening and checking labelled images of roads or vessels, and splitting them into training and validation."""

import functools
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from unraster.array_types import Mask
from unraster.configs.centerlines import CenterlineData
from unraster.dataloading.centerlines.alignment import require_aligned
from unraster.dataloading.centerlines.case import Case
from unraster.dataloading.centerlines.labels import GraphFile, read_labels
from unraster.dataloading.centerlines.preprocessing import Preprocessing
from unraster.dataloading.centerlines.resampled_image import IntensityStats, measure_intensity
from unraster.dataloading.checksums import duplicate_keys
from unraster.dataloading.io.folders import HELD_OUT_FOLDERS, LabelSearch, Layout, Sample, find_layout
from unraster.dataloading.io.masks import MAX_FOREGROUND_SHARE, pool_ignored_pixels
from unraster.dataloading.io.rasters import Raster, close_files, open_image
from unraster.dataloading.split_policy import Groups, split_data
from unraster.errors import InputError, format_list, raise_faults
from unraster.graphs.graph import Graph
from unraster.graphs.topology import subdivide_edges
from unraster.runtime.distributed import collectives

_CROP_MARGIN = 4  # pixels that `data.crop_to_labels` keeps beyond the labels' typical radius


class _LabelledImage(NamedTuple):
    """An image and its labels as they are stored, before any resampling."""

    sample: Sample
    raster: Raster
    stats: IntensityStats
    graph: Graph
    ignored: Mask | None
    foreground_share: float


type _Sides = tuple[list[_LabelledImage], list[_LabelledImage]]


class CaseSplits(NamedTuple):
    """The training and validation cases, and how their images are prepared."""

    train: list[Case]
    val: list[Case]
    preprocessing: Preprocessing
    notes: list[str]  # for the log
    val_source: str  # where the validation images and their labels lie; empty if they are a part of the training data


def open_splits(data: CenterlineData, preprocessing: Preprocessing | None = None) -> CaseSplits:
    """Open, check and split a run's data. Unless `preprocessing` is given, it is fitted to the training images."""
    notes: list[str] = []
    train_images, val_images, val_source = _read_and_split(data, notes)
    preprocessing = preprocessing or Preprocessing.fit([(image.raster, image.stats) for image in train_images], data)
    train = _make_cases(train_images, preprocessing, data, notes)
    if val_images:
        return CaseSplits(train, _make_cases(val_images, preprocessing, data, notes), preprocessing, notes, val_source)
    train_region, val_region = _split_by_region(train[0], data.val_share)
    copies = " and copies of it" if len(train) > 1 else ""
    notes.append(
        f"There is one image{copies}, so validation uses its pixels from {val_region.low.tolist()} "
        f"to {val_region.high.tolist()}."
    )
    return CaseSplits([train_region], [val_region], preprocessing, notes, val_source)


def open_test_cases(
    path: Path, label_path: Path | None, data: CenterlineData, preprocessing: Preprocessing, notes: list[str]
) -> tuple[list[Case], str]:
    """Return the whole images in `path` to score on, and a description of where they and their labels lie."""
    images = _read_held_out(path, label_path, "--labels", data, notes)
    uncropped = data.model_copy(update={"crop_to_labels": False})
    return _make_cases(images, preprocessing, uncropped, notes), _describe_source(images)


def _read_and_split(
    data: CenterlineData, notes: list[str]
) -> tuple[Sequence[_LabelledImage], Sequence[_LabelledImage], str]:
    """Return the training images, the validation images and their source. A lone image gives no validation images."""
    layout = find_layout(data.data_path, LabelSearch(data.label_path, data.label_suffix, data.labels_in))
    if layout.note:
        notes.append(layout.note)
    images = _read_images(layout, layout.samples, data, notes)

    @functools.cache
    def contents() -> list[Hashable]:
        return duplicate_keys([image.raster.path for image in images])

    def is_one_image() -> bool:
        return len(set(contents())) == 1

    def own_split() -> _Sides | None:
        if layout.validation:
            return images, _read_images(layout, layout.validation, data, notes)
        if not layout.patches or data.subject is not None or is_one_image():
            return None
        notes.append("Patches do not say which image they are from. The last ones by number are held out, as a block.")
        count = max(1, int(data.val_share * len(images)))
        return images[:-count], images[-count:]

    def find_groups() -> Groups:
        if data.subject and not is_one_image():
            return Groups(_find_subjects(images, data.subject, data.data_path), contents())
        return Groups([image.sample.name for image in images], contents())

    def split_one_group() -> _Sides:
        if not is_one_image():
            raise InputError(
                f"In {data.data_path}, all subjects share copies of images. Remove those, or give data.val_path."
            )
        return images, []  # it is split by region once it has been resampled

    train, val, source = split_data(
        data,
        images,
        read_validation=lambda path: _read_held_out(path, data.val_label_path, "data.val_label_path", data, notes),
        own_split=own_split,
        find_groups=find_groups,
        split_one_group=split_one_group,
    )
    if source == "val_path":
        # Validation images that were named one by one, or as a folder of links, may lie among the training images.
        val_paths = {image.raster.path.resolve() for image in val}
        rest = [image for image in train if image.raster.path.resolve() not in val_paths]
        if 0 < len(rest) < len(train):
            notes.append(f"{len(train) - len(rest)} image(s) of data.val_path are left out of the training data.")
            train = rest
    elif source == "groups":
        notes.append(f"Held out for validation: {format_list([image.sample.name for image in val])}.")
        if data.subject is None:
            notes.append(
                "Each image counts as a subject of its own. If some show one person or place, set data.subject."
            )
    return train, val, _describe_source(val) if data.val_path or layout.validation else ""


def _find_subjects(images: list[_LabelledImage], pattern: str, data_path: Path) -> list[str]:
    matches = [re.search(pattern, image.sample.name) for image in images]
    if unmatched := [image.sample.images[0] for image, match in zip(images, matches, strict=True) if not match]:
        raise InputError(f"data.subject, {pattern!r}, finds nothing in the name of {format_list(unmatched)}. Widen it.")
    subjects = [str(match.groups() or match.group()) for match in matches if match]
    if len(set(subjects)) == 1:
        raise InputError(f"By data.subject, all of {data_path} is one subject. Narrow it, or give data.val_path.")
    return subjects


def _split_by_region(case: Case, val_share: float) -> tuple[Case, Case]:
    """Cut across the labels' longest side, so that `val_share` of their length lies in the second part."""
    points = subdivide_edges(case.graph, 2).positions
    axis = np.ptp(points, axis=0).argmax()
    cut = int(np.clip(np.quantile(points[:, axis], 1 - val_share), case.low[axis] + 1, case.high[axis] - 1))
    train_high, val_low = case.high.copy(), case.low.copy()
    train_high[axis] = val_low[axis] = cut
    return case.crop(case.low, train_high), case.crop(val_low, case.high)


def _read_held_out(
    path: Path, label_path: Path | None, label_option: str, data: CenterlineData, notes: list[str]
) -> list[_LabelledImage]:
    """Read the images in `path`. Of a folder with a split of its own, read the validation or else the test part."""
    layout = find_layout(
        path, LabelSearch(label_path, data.label_suffix, data.labels_in, label_option), HELD_OUT_FOLDERS
    )
    if layout.validation:
        notes.append(layout.note or f"{path} has a split of its own, so only its held-out part is scored.")
    return _read_images(layout, layout.validation or layout.samples, data, notes)


def _describe_source(images: Sequence[_LabelledImage]) -> str:
    def place_of(files: set[Path]) -> Path:
        return min(files) if len(files) == 1 else min(files).parent

    image_files = {image.sample.images[0] for image in images}
    label_files = {image.sample.labels for image in images}
    suffix = f" ({min(label_files).suffix})" if len(label_files) > 1 else ""
    return f"{place_of(image_files)}, labelled by {place_of(label_files)}{suffix}"


def _read_images(layout: Layout, samples: list[Sample], data: CenterlineData, notes: list[str]) -> list[_LabelledImage]:
    """Read the samples' labels and statistics. The ranks share the work, and all faults are reported at once."""
    open_graph_file = functools.lru_cache(maxsize=1)(GraphFile)
    uses = Counter(sample.labels for sample in samples)

    def read_or_explain(sample: Sample) -> _LabelledImage | str:
        try:
            raster = open_image(sample.images, data.bands)
            labels = read_labels(sample, raster, data, layout, open_graph_file, shared=uses[sample.labels] > 1)
            stats = measure_intensity(raster)
            return _LabelledImage(
                sample, raster, stats, labels.graph, pool_ignored_pixels(labels.ignored), labels.foreground_share
            )
        except InputError as error:
            return str(error)

    rank, ranks = collectives.rank(), collectives.world_size()
    share = tqdm(samples[rank::ranks], "Reading labels", unit="image", disable=rank > 0 or None, delay=2, leave=False)
    by_rank = collectives.all_gather([read_or_explain(sample) for sample in share])
    close_files()
    results = [by_rank[index % ranks][index // ranks] for index in range(len(samples))]
    raise_faults(list(dict.fromkeys(result for result in results if isinstance(result, str))))
    images = [result for result in results if not isinstance(result, str)]

    # A map that labels many images may not reach them all, and then says nothing of the others.
    off_map = {
        image.sample.name: image.sample.labels
        for image in images
        if uses[image.sample.labels] > 1 and "crs" in image.graph.attributes and not len(image.graph.edges)
    }
    if 0 < len(off_map) < len(images):
        notes.append(f"Left out, as nothing of {min(off_map.values())} lies on them: {format_list(list(off_map))}.")
        images = [image for image in images if image.sample.name not in off_map]
    if not data.mask_class and np.median([image.foreground_share for image in images]) > MAX_FOREGROUND_SHARE:
        raise InputError(
            f"{images[0].sample.labels}: the masks mark most of their images. If the network is their black part, set "
            "data.mask_class to 0; if they are right, to their other value."
        )
    return images


def _make_cases(
    images: Sequence[_LabelledImage], preprocessing: Preprocessing, data: CenterlineData, notes: list[str]
) -> list[Case]:
    """Bring the images and their labels to the model's pixel size, and check that they belong together."""
    cases = []
    for sample, raster, stats, stored_graph, ignored, _ in images:
        image = preprocessing.resample(raster, stats, data.image_pixel_size, notes)
        graph = image.from_stored(stored_graph)
        case = Case(sample.name, sample.labels, image, graph, np.zeros_like(image.size), image.size, ignored)
        if data.crop_to_labels and len(graph.edges):
            # Where labels stop, the lines may well go on. So the box ends with them, but for their thickness.
            margin = _CROP_MARGIN + (0 if graph.radii is None else np.median(graph.radii))
            low = (graph.positions.min(0) - margin).astype(int)
            high = (graph.positions.max(0) + margin + 1).astype(int)
            case = case.crop(low.clip(0), np.minimum(high, image.size))
        cases.append(case)
    if not any(len(case.graph.edges) for case in cases):
        raise InputError(
            f"{format_list(sorted({str(case.label_path) for case in cases}), 3)}: no label lies on "
            f"{format_list([case.name for case in cases], 3)}. Check that images and labels belong together, "
            "and data.mask_class; or validate on other images."
        )
    require_aligned(cases)
    return cases
