"""Coordinate reference systems: their names, moving between them, and metres on the ground. x is always east."""

import functools
from typing import Any

import numpy as np

from unraster.array_types import Floats
from unraster.errors import require_extra
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms

LON_LAT = "EPSG:4326"


class GeographyError(ValueError):
    """What is wrong with a CRS or its coordinates. The caller knows the file."""


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> Any:
    require_extra("maps", "pyproj")
    import pyproj

    cure = "Name one that PROJ knows, such as EPSG:32611, in the file or with a tool like gdal_edit"
    try:
        crs = pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        raise GeographyError(f"its CRS, {text[:80]!r}, is unknown. {cure}") from None
    if not (crs.is_geographic or crs.is_projected):
        raise GeographyError(f"its CRS, {crs.name!r}, is unknown: it says nothing of where on Earth it lies. {cure}")
    return crs


@functools.lru_cache(maxsize=64)
def name(text: str) -> str:
    """The code of a CRS if it has one, else its WKT."""
    crs = _parsed(text)
    code = crs.to_authority(min_confidence=90)
    return LON_LAT if code == ("OGC", "CRS84") else ":".join(code) if code else crs.to_wkt()


@functools.lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Any:
    crs = _parsed(source), _parsed(target)
    from pyproj import Transformer

    return Transformer.from_crs(*crs, always_xy=True)


def transformed(points: Floats, source: str, target: str) -> Floats:
    """A third coordinate stays as it is."""
    moved = np.array(points, np.float64)
    moved[:, 0], moved[:, 1] = _transformer(source, target).transform(points[:, 0].tolist(), points[:, 1].tolist())
    wrong = ~np.isfinite(moved).all(1) | (_parsed(source).is_geographic & (np.abs(points[:, 1]) > 90))
    if wrong.any():
        x, y = points[wrong.argmax(), :2]
        raise GeographyError(
            f"({x:g}, {y:g}) is no place in {_parsed(source).name}. If its axes are swapped, put x (longitude) first; "
            "otherwise name the right CRS"
        )
    return moved


def reprojected(graph: Graph, target: str) -> Graph:
    source = graph.attributes["crs"]
    return graph.mapped(lambda points: transformed(points, source, target)).described(crs=target)


def metres_between(crs: str, starts: Floats, ends: Floats) -> Floats:
    from pyproj import Geod

    return np.array(
        Geod(ellps="WGS84").inv(*transformed(starts, crs, LON_LAT).T[:2], *transformed(ends, crs, LON_LAT).T[:2])[2]
    )


def metric(graph: Graph) -> str:
    """A CRS whose units are metres where `graph` lies: its own if that is true to 1%, else the UTM zone there."""
    crs = graph.attributes["crs"]
    if not len(graph.positions):
        return str(crs)
    middle = np.median(graph.positions[:, :2], 0)
    longitude, latitude = transformed(middle[None], crs, LON_LAT)[0]
    if _parsed(crs).is_projected:
        steps = np.array([[1.0, 0.0], [0.0, 1.0]])
        if np.allclose(metres_between(crs, middle + 0 * steps, middle + steps), norms(steps), atol=0.01):
            return str(crs)
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60}"
