"""Matching names: labels to their images, and predicted graphs to true ones."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.io.rasters import SUFFIXES, stem_of, suffix_of
from unraster.graphs.formats import source_name
from unraster.graphs.graph import Graph

_SEPARATOR = re.compile(r"[-_. ]")
_IMAGE_ENDING = re.compile(r"(^|[-_. ])(data|sat|image|img|raw)$", re.IGNORECASE)
LABEL_ENDING = re.compile(r"(^|[-_. ])(mask|label|labels|seg|gt|graph|refine_gt_graph)$", re.IGNORECASE)


class _NamingRule(NamedTuple):
    """A label belongs to an image if the image's key is among the label's."""

    image_key: Callable[[str], Hashable]
    label_keys: Callable[[str], Sequence[Hashable]]


def _strip_endings(name: str) -> str:
    return _IMAGE_ENDING.sub("", LABEL_ENDING.sub("", name)).lower()


def _prefixes(name: str) -> list[str]:
    return [name[: separator.start()].lower() for separator in _SEPARATOR.finditer(name)]


def _numbers_in(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def match_labels_by_name(names: list[str], labels: list[str], *, by_number: bool = True) -> dict[str, list[str]]:
    """Return the labels of each image, given the file stems of both. An image may get none, or several.

    The first naming rule that finds labels for most of the images is used for all of them. Without `by_number`, it is
    not enough for two names to hold the same numbers.
    """
    rules = [
        # tile_sat and tile_mask
        _NamingRule(_strip_endings, lambda label: [_strip_endings(label)]),
        # eye_1L and eye_1L_1stHO
        _NamingRule(str.lower, _prefixes),
        # case_0000 and case, as in nnU-Net
        _NamingRule(lambda image: image.removesuffix("_0000"), lambda label: [label]),
        # scan12 and truth_012
        _NamingRule(_numbers_in, lambda label: [numbers] if by_number and (numbers := _numbers_in(label)) else []),
        # 21_training and 21_manual1, as in DRIVE
        _NamingRule(lambda image: _SEPARATOR.split(image)[0], lambda label: re.findall(r"^(\d+)[-_. ]\D", label)),
    ]
    attempts = []
    for image_key, label_keys in rules:
        if len(set(map(image_key, names))) < len(names):  # the rule cannot tell these images apart
            continue
        labels_by_key = defaultdict(list)
        for label in labels:
            for key in label_keys(label):
                labels_by_key[key].append(label)
        matches = {name: labels_by_key[image_key(name)] for name in names}
        if sum(map(bool, matches.values())) > len(names) / 2:
            return matches
        attempts.append(matches)
    if attempts:
        return attempts[0]
    return {name: [name] if name in labels else [] for name in names}


def find_graphs_of_image(image: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the graphs of `image` among the `names` in one file of graphs.

    If no name is the image's exactly, either may leave out words of the other but its last, as in SpaceNet.
    """
    exact = [index for index, name in enumerate(names) if name == image]
    return exact or [index for index, name in enumerate(names) if _one_abbreviates_other(name, image)]


def _one_abbreviates_other(one: str, other: str) -> bool:
    shorter, longer = sorted((one.split("_"), other.split("_")), key=len)
    remaining = iter(longer)  # `in` consumes it, so the words must come in the same order
    return shorter[-1] == longer[-1] and all(word in remaining for word in shorter)


def image_name_of(graph: Graph) -> str:
    """Return the name of the image that `graph` is of, without the suffix of any registered image format."""
    source = Path(str(graph.attributes.get("source", "")))
    return stem_of(source) if suffix_of(source) in SUFFIXES else source_name(graph)
