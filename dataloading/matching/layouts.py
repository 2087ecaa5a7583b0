"""Finding pairs of radar and optical images in a folder: SOMatch's layout, SEN12MS's, or files of the same name."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.io.folders import find_images, find_subfolder
from unraster.dataloading.io.rasters import SUFFIXES, files_in, stem_of
from unraster.errors import InputError, raise_faults, suggest_name


class PairFiles(NamedTuple):
    """The files of a radar and an optical image of the same ground."""

    name: str
    sar: Path
    optical: Path
    group: str  # a city or a scene, which a split keeps on one side
    points: Path | None = None  # a GeoJSON file of the places to sample at
    tiled: bool = False  # the city has several tiles, so these two need not overlap


def find_pairs(folder: Path, groups: Sequence[str] = ()) -> list[PairFiles]:
    """Return the pairs in `folder`. With `groups`, return only theirs, and ignore faults in the others."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds sar/ and optical/.")
    faults: list[str] = []
    pairs = _find_somatch_pairs(folder, faults) or _find_sen12ms_pairs(folder) or _find_plain_pairs(folder, faults)
    available = sorted({pair.group for pair in pairs})
    if unknown := sorted(set(groups).difference(available)):
        raise InputError(f"{folder} has no pair called {unknown[0]!r}. {suggest_name(unknown[0], available[:20])}")
    if groups:
        return [pair for pair in pairs if pair.group in groups]
    raise_faults(faults, 30)
    if not pairs:
        raise InputError(
            f"{folder} holds no pair. Put the images in sar/ and optical/ under the same names, or call them sar.tif "
            "and optical.tif."
        )
    return pairs


def _find_plain_pairs(folder: Path, faults: list[str]) -> list[PairFiles]:
    sar_folder = find_subfolder(folder, ("sar", "s1"))
    optical_folder = find_subfolder(folder, ("optical", "opt", "s2"))
    if not (sar_folder and optical_folder):
        files = {stem_of(file).lower(): file for file in files_in(folder, SUFFIXES)}
        if "sar" in files and "optical" in files:
            return [PairFiles(folder.name, files["sar"], files["optical"], folder.name)]
        return []
    sar, optical = find_images(sar_folder), find_images(optical_folder)
    for name in sorted(sar.keys() ^ optical.keys()):
        unpaired, other_folder = (sar[name], optical_folder) if name in sar else (optical[name], sar_folder)
        faults.append(f"{unpaired[0]} has no partner of that name in {other_folder}. Add one, or remove it.")
    return [PairFiles(name, sar[name][0], optical[name][0], name) for name in sar if name in optical]


def _find_somatch_pairs(folder: Path, faults: list[str]) -> list[PairFiles]:
    pairs = []
    for city in sorted(folder.glob("PRISM/*/")):
        sar_tiles = sorted((folder / "TSX" / city.name).glob("dims*/*/*/IMAGEDATA/*_3035.tif"))
        tile_pairs = list(product(sar_tiles, sorted(city.glob("PSM*/*_3035.tif"))))
        if not tile_pairs:
            faults.append(f"{city} lacks its PRISM or its TSX image. Add it, or list the other cities as data.names.")
        geometry = city / f"{city.name}_geometry.geojson"
        points = geometry if geometry.is_file() else None
        for sar, optical in tile_pairs:
            name = f"{city.name}/{sar.stem}/{optical.stem}"
            pairs.append(PairFiles(name, sar, optical, city.name, points, tiled=len(tile_pairs) > 1))
    return pairs


def _find_sen12ms_pairs(folder: Path) -> list[PairFiles]:
    pairs = []
    for sar in sorted([*folder.glob("s1_*/*_s1_*.tif"), *folder.glob("*/s1_*/*_s1_*.tif")]):
        optical = sar.parents[1] / sar.parent.name.replace("s1_", "s2_") / sar.name.replace("_s1_", "_s2_")
        pairs.append(PairFiles(sar.stem, sar, optical, group=re.sub(r"_p\d+$", "", sar.stem)))
    return pairs
