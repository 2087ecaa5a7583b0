"""Labelled images of networks, opened and checked, and their split into training and validation."""

import functools
import re
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from unraster.array_types import Mask
from unraster.configs.centerlines import NetworkData
from unraster.dataloading.centerlines.alignment import require_aligned
from unraster.dataloading.centerlines.case import Site
from unraster.dataloading.centerlines.labels import NamedGraphs, read_labels
from unraster.dataloading.centerlines.preprocessing import Sight
from unraster.dataloading.centerlines.resampled_image import Levels, measure_levels
from unraster.dataloading.checksums import copy_keys
from unraster.dataloading.io.folders import HELD_OUT, LabelSearch, Layout, Sample, find_layout
from unraster.dataloading.io.masks import MOSTLY, in_blocks
from unraster.dataloading.io.rasters import Raster, close_files, open_image
from unraster.dataloading.old_splits import joined_by_copies, split_by_group
from unraster.errors import InputError, format_list, raise_faults
from unraster.graphs.graph import Graph
from unraster.graphs.topology import subdivided
from unraster.runtime.distributed import collectives


class _Found(NamedTuple):
    sample: Sample
    raster: Raster
    levels: Levels
    graph: Graph
    ignored: Mask | None
    covered: float


class NetworkSplits(NamedTuple):
    train: list[Site]
    val: list[Site]
    sight: Sight
    notes: list[str]
    val_source: str  # where the validation images and their labels lie; empty if the seed has picked them


def open_splits(data: NetworkData, sight: Sight | None = None) -> NetworkSplits:
    """Without `sight`, that is measured on the training images."""
    layout = find_layout(data.data_path, LabelSearch(data.label_path, data.label_suffix, data.labels_in))
    notes = [layout.note] if layout.note else []
    found = _read_all(layout, layout.samples, data, notes)
    held_out, source = None, ""
    if data.val_path:
        other = _to_score(data.val_path, data.val_label_path, "data.val_label_path", data, notes)
        held_out, source = _read_all(other, other.samples, data, notes), _source(other.samples)
        # Validation images that were named one by one, or as a folder of links, may lie among the training images.
        taken = {each.raster.path.resolve() for each in held_out}
        rest = [each for each in found if each.raster.path.resolve() not in taken]
        if 0 < len(rest) < len(found):
            notes.append(f"{len(found) - len(rest)} image(s) of data.val_path are left out of the training data.")
            found = rest
    elif layout.validation:
        held_out, source = _read_all(layout, layout.validation, data, notes), _source(layout.validation)
    elif len(set(contents := copy_keys([each.raster.path for each in found]))) > 1:
        chosen = _validation_images(layout._replace(samples=[each.sample for each in found]), contents, data, notes)
        found, held_out = (
            [each for each, side in zip(found, chosen, strict=True) if side == wanted] for wanted in (False, True)
        )

    sight = sight or Sight.of_training([(each.raster, each.levels) for each in found], data)
    train = _sites(found, sight, data, notes)
    if held_out is None:
        first, second = _two_regions(train[0], data.val_share)
        copies = " and copies of it" if len(train) > 1 else ""
        notes.append(
            f"There is one image{copies}, so validation uses its pixels from {second.low.tolist()} "
            f"to {second.high.tolist()}."
        )
        return NetworkSplits([first], [second], sight, notes, source)
    return NetworkSplits(train, _sites(held_out, sight, data, notes), sight, notes, source)


def open_sites(
    path: Path, labels: Path | None, data: NetworkData, sight: Sight, notes: list[str]
) -> tuple[list[Site], str]:
    """Whole images to score on, and where they and their labels lie."""
    layout, whole = _to_score(path, labels, "--labels", data, notes), data.model_copy(update={"crop_to_labels": False})
    return _sites(_read_all(layout, layout.samples, data, notes), sight, whole, notes), _source(layout.samples)


def _to_score(path: Path, labels: Path | None, key: str, data: NetworkData, notes: list[str]) -> Layout:
    """Of a folder with a split of its own, the validation part, or else the test part."""
    layout = find_layout(path, LabelSearch(labels, data.label_suffix, data.labels_in, key), HELD_OUT)
    if layout.validation:
        notes.append(layout.note or f"{path} has a split of its own, so only its held-out part is scored.")
    return layout._replace(samples=layout.validation or layout.samples)


def _source(samples: list[Sample]) -> str:
    images, labels = {each.images[0] for each in samples}, {each.labels for each in samples}
    places = [min(files) if len(files) == 1 else min(files).parent for files in (images, labels)]
    return f"{places[0]}, labelled by {places[1]}" + (f" ({min(labels).suffix})" if len(labels) > 1 else "")


def _read_all(layout: Layout, samples: list[Sample], data: NetworkData, notes: list[str]) -> list[_Found]:
    """The ranks share the work, and all faults are told at once."""
    graphs_in, uses = functools.lru_cache(maxsize=1)(NamedGraphs), Counter(sample.labels for sample in samples)

    def read(sample: Sample) -> _Found | str:
        try:
            raster = open_image(sample.images, data.bands)
            graph, ignored, covered = read_labels(sample, raster, data, layout, graphs_in, uses[sample.labels] > 1)
            return _Found(sample, raster, measure_levels(raster), graph, in_blocks(ignored), covered)
        except InputError as error:
            return str(error)

    rank, ranks = collectives.rank(), collectives.world_size()
    mine = tqdm(samples[rank::ranks], "Reading labels", unit="image", disable=rank > 0 or None, delay=2, leave=False)
    shares = collectives.all_gather([read(sample) for sample in mine])
    close_files()
    results = [shares[number % ranks][number // ranks] for number in range(len(samples))]
    raise_faults(list(dict.fromkeys(each for each in results if isinstance(each, str))))
    found = [each for each in results if not isinstance(each, str)]
    # A map of many images may not reach them all, and then says nothing of the others.
    beyond = {
        each.sample.name: each.sample.labels
        for each in found
        if uses[each.sample.labels] > 1 and "crs" in each.graph.attributes and not len(each.graph.edges)
    }
    if 0 < len(beyond) < len(found):
        notes.append(f"Left out, as nothing of {min(beyond.values())} lies on them: {format_list(list(beyond))}.")
        found = [each for each in found if each.sample.name not in beyond]
    if not data.mask_class and np.median([each.covered for each in found]) > MOSTLY:
        raise InputError(
            f"{found[0].sample.labels}: the masks mark most of their images. If the network is their black part, set "
            "data.mask_class to 0; if they are right, to their other value."
        )
    return found


def _validation_images(layout: Layout, contents: list[Hashable], data: NetworkData, notes: list[str]) -> Mask:
    samples = layout.samples
    if layout.patches and data.subject is None:
        notes.append("Patches do not say which image they are from. The last ones by number are held out, as a block.")
        return np.arange(len(samples)) >= len(samples) - max(1, int(data.val_share * len(samples)))
    subjects = [sample.name for sample in samples]
    if data.subject:
        matches = [re.search(data.subject, sample.name) for sample in samples]
        if strangers := [sample.images[0] for sample, match in zip(samples, matches, strict=True) if not match]:
            raise InputError(
                f"data.subject, {data.subject!r}, finds nothing in the name of {format_list(strangers)}. Widen it."
            )
        subjects = [str(match.groups() or match.group()) for match in matches if match]
        if len(set(subjects)) == 1:
            raise InputError(
                f"By data.subject, all of {data.data_path} is one subject. Narrow it, or give data.val_path."
            )
    if len(set(subjects := joined_by_copies(subjects, contents))) == 1:
        raise InputError(
            f"In {data.data_path}, all subjects share copies of images. Remove those, or give data.val_path."
        )
    chosen = split_by_group(
        np.unique(subjects, return_inverse=True)[1], data.val_share, data.max_val_samples, data.seed
    )
    notes.append(
        f"Held out for validation: {format_list([each.name for each, out in zip(samples, chosen, strict=True) if out])}."
    )
    if data.subject is None:
        notes.append("Each image counts as a subject of its own. If some show one person or place, set data.subject.")
    return chosen


def _sites(found: list[_Found], sight: Sight, data: NetworkData, notes: list[str]) -> list[Site]:
    sites = []
    for sample, raster, levels, graph, ignored, _ in found:
        canvas = sight.canvas(raster, levels, data.image_pixel_size, notes)
        site = Site(
            sample.name, sample.labels, canvas, canvas.from_stored(graph), 0 * canvas.size, canvas.size, ignored
        )
        if data.crop_to_labels and len(graph.edges):
            # Where labels stop, the network may well go on. So the box ends with them, but for their thickness.
            margin = 4 + (0 if site.graph.radii is None else np.median(site.graph.radii))
            low, high = site.graph.positions.min(0) - margin, site.graph.positions.max(0) + margin + 1
            site = site.within(low.astype(int).clip(0), np.minimum(high.astype(int), canvas.size))
        sites.append(site)
    if not any(len(site.graph.edges) for site in sites):
        raise InputError(
            f"{format_list(sorted({str(site.labels) for site in sites}), 3)}: no label lies on "
            f"{format_list([site.name for site in sites], 3)}. Check that images and labels belong together, "
            "and data.mask_class; or validate on other images."
        )
    require_aligned([(site.labels, site.canvas, site.graph) for site in sites])
    return sites


def _two_regions(site: Site, share: float) -> tuple[Site, Site]:
    """Cut across the labels' longest side, where `share` of their length lies beyond."""
    points = subdivided(site.graph, 2).positions
    axis = np.ptp(points, axis=0).argmax()
    cut = int(np.clip(np.quantile(points[:, axis], 1 - share), site.low[axis] + 1, site.high[axis] - 1))
    here = np.arange(len(site.low)) == axis
    return site.within(site.low, np.where(here, cut, site.high)), site.within(np.where(here, cut, site.low), site.high)
