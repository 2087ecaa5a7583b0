"""Telling by their names which label goes with which image, and which true graph with which prediction."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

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
