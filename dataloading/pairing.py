"""Telling by their names which label goes with which image, and which true graph with which prediction."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError, listing
from .graph_sources import Found

_IMAGE_ENDING = re.compile(r"(^|[-_. ])(data|sat|image|img|raw)$", re.IGNORECASE)
LABEL_ENDING = re.compile(r"(^|[-_. ])(mask|label|labels|seg|gt|graph|refine_gt_graph)$", re.IGNORECASE)


def partners_by_name(names: list[str], labels: list[str], *, by_number: bool = True) -> dict[str, list[str]]:
    """The first rule that finds labels for most of the images holds for all of them."""

    def bare(name: str) -> str:
        return _IMAGE_ENDING.sub("", LABEL_ENDING.sub("", name)).lower()

    def beginnings(name: str) -> list[object]:
        return [name[: gap.start()].lower() for gap in re.finditer(r"[-_. ]", name)]

    def numbers(name: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", name)))

    rules: list[tuple[Callable[[str], object], Callable[[str], list[object]]]] = [
        (bare, lambda stem: [bare(stem)]),
        (str.lower, beginnings),
        (lambda name: name.removesuffix("_0000"), lambda stem: [stem]),  # nnU-Net's first channel
        (numbers, lambda stem: [numbers(stem)] if by_number and numbers(stem) else []),
        (lambda name: re.split("[-_. ]", name)[0], lambda stem: re.findall(r"^(\d+)[-_. ]\D", stem)),  # as DRIVE's
    ]
    attempts = []
    for of_image, of_label in rules:
        index = defaultdict(list)
        for label in labels:
            for handle in of_label(label):
                index[handle].append(label)
        if len(set(map(of_image, names))) == len(names):
            attempts.append({name: index[of_image(name)] for name in names})
            if 2 * sum(map(bool, attempts[-1].values())) > len(names):
                return attempts[-1]
    return attempts[0] if attempts else {name: [name] * (name in labels) for name in names}


def named_for(image: str, names: Sequence[str]) -> list[int]:
    """The places of those `names` in one file of graphs that mean `image`. SpaceNet's leave out some of its words."""

    def is_short_for(short: list[str], full: list[str]) -> bool:
        rest = iter(full)
        return short[-1] == full[-1] and all(word in rest for word in short)

    return [place for place, name in enumerate(names) if name == image] or [
        place for place, name in enumerate(names) if is_short_for(*sorted((name.split("_"), image.split("_")), key=len))
    ]


def paired(
    one: Path, other: Path, predicted: list[Found], truth: list[Found], *, subset: bool
) -> list[tuple[Found, Found]]:
    """`one` and `other` are where they are from. Two files whose graphs have no names of their own go by order."""
    names, true_names = ([each.name for each in side] for side in (predicted, truth))
    named = all(len(set(each)) == len(each) and "" not in each for each in (names, true_names))
    in_order = one.is_file() and other.is_file() and len(names) == len(true_names) > 0
    if in_order and (
        len(names) == 1 or names == true_names or any(len(set(each)) == 1 for each in (names, true_names))
    ):
        pairs = list(zip(predicted, truth, strict=True))
    elif not named or not truth or not predicted:
        raise InputError(
            f"{one} holds {len(predicted)} graph(s) and {other} {len(truth)}, and their names do not tell them apart. "
            "Give each graph a name of its own, or give two files with the same images in one order."
        )
    else:
        partners, true = partners_by_name(names, true_names), dict(zip(true_names, truth, strict=True))
        unpaired = [name for name, found in partners.items() if len(found) != 1]
        if not subset:
            unpaired += sorted(true.keys() - {name for found in partners.values() for name in found})
        if unpaired:
            raise InputError(
                f"{one} and {other} do not pair up: {listing(unpaired)} has no single partner. Name each graph as its "
                "image. Where nothing was found, give an empty graph; to score only some, --subset."
            )
        pairs = [(each, true[partners[each.name][0]]) for each in predicted]
    return pairs
