"""Coordinate reference systems (CRS): their names, reprojection, and metres on the ground. x is always east."""

import functools
from typing import Any

import numpy as np

from unraster.array_types import Floats
from unraster.errors import require_extra
from unraster.graphs.graph import Graph

LON_LAT = "EPSG:4326"
_FIRST_UTM_NORTH, _FIRST_UTM_SOUTH = 32601, 32701  # the EPSG codes of zone 1
_UTM_ZONES, _UTM_ZONE_DEGREES = 60, 6


class GeographyError(ValueError):
    """What is wrong with a CRS or its coordinates, and the cure. The caller adds the file's name."""


@functools.lru_cache(maxsize=64)
def _parse_crs(text: str) -> Any:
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
def canonical_name(text: str) -> str:
    """Return the code, such as EPSG:32611, of a CRS in any notation that PROJ reads; or its WKT if it has no code."""
    crs = _parse_crs(text)
    code = crs.to_authority(min_confidence=90)
    if code == ("OGC", "CRS84"):
        return LON_LAT
    return ":".join(code) if code else crs.to_wkt()


@functools.lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Any:
    require_extra("maps", "pyproj")
    from pyproj import Transformer

    return Transformer.from_crs(_parse_crs(source), _parse_crs(target), always_xy=True)


def transform_points(points: Floats, source: str, target: str) -> Floats:
    """Map points (n, 2 or 3) from the CRS `source` to `target`. A third coordinate stays as it is."""
    result = np.array(points, np.float64)
    result[:, 0], result[:, 1] = _transformer(source, target).transform(points[:, 0].tolist(), points[:, 1].tolist())
    source_crs = _parse_crs(source)
    invalid = ~np.isfinite(result).all(1) | (source_crs.is_geographic & (np.abs(points[:, 1]) > 90))
    if invalid.any():
        x, y = points[invalid.argmax(), :2]
        raise GeographyError(
            f"({x:g}, {y:g}) is no place in {source_crs.name}. If its axes are swapped, put x (longitude) first; "
            "otherwise name the right CRS"
        )
    return result


def reproject_graph(graph: Graph, target: str) -> Graph:
    """Map a graph from the CRS in its attributes to `target`."""
    source = graph.attributes["crs"]
    return graph.map_points(lambda points: transform_points(points, source, target)).with_attributes(crs=target)


def metres_between(crs: str, starts: Floats, ends: Floats) -> Floats:
    """Return the geodesic distances (n,) in metres between pairs of points (n, 2) of a CRS."""
    from pyproj import Geod

    start_lon, start_lat = transform_points(starts, crs, LON_LAT).T[:2]
    end_lon, end_lat = transform_points(ends, crs, LON_LAT).T[:2]
    return np.array(Geod(ellps="WGS84").inv(start_lon, start_lat, end_lon, end_lat)[2])


def metric_crs(graph: Graph) -> str:
    """Return a CRS whose unit is the metre where `graph` lies: its own if that is true to 1%, else the UTM zone."""
    crs = str(graph.attributes["crs"])
    if not len(graph.positions):
        return crs
    centre = np.median(graph.positions[:, :2], 0)
    longitude, latitude = transform_points(centre[None], crs, LON_LAT)[0]
    if _parse_crs(crs).is_projected:
        unit_steps = metres_between(crs, np.stack([centre, centre]), centre + np.eye(2))
        if np.allclose(unit_steps, 1, atol=0.01):
            return crs
    first_zone = _FIRST_UTM_NORTH if latitude >= 0 else _FIRST_UTM_SOUTH
    return f"EPSG:{first_zone + int((longitude + 180) // _UTM_ZONE_DEGREES) % _UTM_ZONES}"
