import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from shapes import (
    TEE,
    UTM,
    apls_score,
    convert_and_read,
    draw_mask,
    save,
    save_geotiff,
    save_nifti,
    seeds,
    streets,
    to_map_coordinates,
)

from unraster.dataloading.centerlines.synthetic.vessels import random_vessel_tree
from unraster.graphs.polylines import norms
from unraster.graphs.vectorize.skeleton import mask_to_graph
from unraster.graphs.vectorize.thinning import outer_boundary, thin_in_place

MASK = draw_mask(TEE, (70, 100))
angles, half_widths = st.floats(0, 180, allow_subnormal=False), st.floats(1.5, 6, allow_subnormal=False)


def rotated_axes(degrees):
    y, x = np.mgrid[:160, :160] - np.array([79.7, 80.2])[:, None, None]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return x * cos + y * sin, y * cos - x * sin


@given(angles, half_widths)
def test_a_straight_road_is_one_straight_edge_with_its_width(degrees, half):
    along, across = rotated_axes(degrees)
    graph = mask_to_graph((np.abs(across) < half) & (np.hypot(along, across) < 60))
    assert len(graph.edges) == 1
    assert graph.paths.lengths[0] == pytest.approx(norms(np.diff(graph.positions, axis=0))[0], rel=0.002)
    assert graph.paths.counts[0] <= 3
    assert graph.edge_radii[0] == pytest.approx(half, abs=0.8)


@given(angles, st.floats(2.5, 6, allow_subnormal=False), st.sampled_from([0.0, 0.5, 1.0]))
def test_a_crossing_is_one_node_where_the_roads_meet(degrees, half, slant):
    along, across = rotated_axes(degrees)
    graph = mask_to_graph((np.abs(across) < half) | (np.abs(along - slant * across) < half * np.hypot(1, slant)))
    assert sorted(graph.degrees) == [1, 1, 1, 1, 4]
    assert graph.positions[graph.degrees == 4][0] == pytest.approx([80.2, 79.7], abs=2)


@given(seeds)
def test_a_ragged_edge_and_pinholes_make_no_spur_or_loop(seed):
    random = np.random.default_rng(seed)
    across = np.abs(rotated_axes(random.uniform(0, 180))[1]) + ndimage.gaussian_filter(
        random.normal(0, 2, (160, 160)), 1
    )
    parts = ndimage.label((across < 5) & ~((across < 3) & (random.random(across.shape) < 0.01)))[0]
    assert len(mask_to_graph(parts == np.bincount(parts[parts > 0]).argmax()).edges) == 1


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("width", [2, 3, 4, 6])
def test_a_tube_of_even_or_odd_width_keeps_its_centre_line(axis, width):
    bar = np.zeros((50, 16, 16), bool)
    bar[5:45, 5 : 5 + width, 5 : 5 + width] = True
    graph = mask_to_graph(np.moveaxis(bar, 0, axis))
    assert len(graph.edges) == 1
    assert graph.paths.lengths[0] == pytest.approx(40 - width, abs=width)


@given(seeds, st.sampled_from([(40, 40), (14, 14, 14)]))
def test_thinning_keeps_every_part_and_every_hole(seed, shape):
    solid = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2) > 0, 1)
    left = np.zeros(solid.shape, bool)
    left.ravel()[thin_in_place(solid.copy(), outer_boundary(solid))] = True
    parts, holes = (
        [ndimage.label(mask ^ flip, structure)[1] for mask in (solid, left)]
        for flip, structure in ((False, np.ones([3] * len(shape))), (True, None))
    )
    assert (parts[0], holes[0]) == (parts[1], holes[1])
    assert left.sum() < solid.sum() / 2


def test_streets_and_vessel_trees_come_back_from_their_masks():
    town, tree = streets(3), random_vessel_tree(np.random.default_rng(1), 64)
    assert apls_score(mask_to_graph(draw_mask(town, (400, 400)) > 0), town) > 0.95
    assert apls_score(mask_to_graph(draw_mask(tree, (64,) * 3) > 0), tree, snap=3) > 0.85


def test_a_road_along_the_side_is_kept():
    assert mask_to_graph(np.indices((60, 200))[0] < 12).positions[:, 1] == pytest.approx([5.5, 5.5], abs=1)


def test_a_ring_is_a_loop_and_an_empty_mask_an_empty_graph(cli, tmp_path):
    ring = mask_to_graph(np.abs(np.hypot(*rotated_axes(0)) - 40) < 3)
    assert (ring.edges.tolist(), ring.paths.lengths[0]) == ([[0, 0]], pytest.approx(80 * np.pi, rel=0.02))
    assert len(convert_and_read(cli, save(tmp_path / "a.png", 0 * MASK), tmp_path / "a.json").positions) == 0


def palette(path):
    image = Image.fromarray(MASK).convert("P")
    image.putpalette([0, 0, 0, 200, 30, 30])
    image.save(path)


@pytest.mark.parametrize(
    ("name", "write", "more"),
    [
        ("ones.png", lambda path: save(path, MASK), []),
        ("white.PNG", lambda path: save(path, 255 * MASK), []),
        ("bits.png", lambda path: save(path, MASK > 0), []),
        ("lossy.jpg", lambda path: save(path, 255 * MASK), []),
        ("colour.png", lambda path: save(path, MASK[..., None] * np.uint8([255, 0, 0])), []),
        ("clear.png", lambda path: save(path, MASK[..., None] * np.uint8([255] * 4)), []),
        ("palette.png", palette, []),
        ("named.png", palette, ["--mask-class", "#c81e1e"]),
        (
            "blue.png",
            lambda path: save(path, np.uint8([[255, 255, 255], [0, 0, 255]])[MASK]),
            ["--mask-class", "#0000ff"],
        ),
        ("strokes.png", lambda path: save(path, MASK[..., None] * np.uint8([0, 0, 0, 255])), []),
        ("chances.tif", lambda path: save(path, ndimage.gaussian_filter(MASK.astype(np.float32), 1)), []),
        ("classes.png", lambda path: save(path, 1 + 2 * MASK), ["--mask-class", 3]),
        ("black.png", lambda path: save(path, 255 - 255 * MASK), ["--mask-class", 0]),
        ("red.png", lambda path: save(path, np.uint8([[0, 0, 9], [255, 0, 0]])[MASK]), ["--mask-class", "#ff0000"]),
    ],
)
def test_a_mask_is_read_however_it_was_saved(cli, tmp_path, name, write, more):
    write(tmp_path / name)
    graph = convert_and_read(cli, tmp_path / name, tmp_path / "out.json", *more)
    assert (len(graph.edges), graph.attributes["unit"]) == (3, "pixel")
    assert apls_score(graph, TEE) > 0.97


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK + 2 * MASK[::-1], "1, 2, 3 beside 0"),
        (1 - MASK, "--mask-class 0"),
        (MASK * np.arange(100, dtype=np.uint8), "more beside 0"),
        (np.indices((99, 99), np.uint8).sum(0, np.uint8), "grey levels"),
    ],
)
def test_a_mask_that_could_mean_several_things_is_refused(cli, tmp_path, mask, message):
    error = cli("convert", save(tmp_path / "odd.png", mask), "--out", tmp_path / "a.json", status=2).err
    assert "odd.png" in error
    assert message in error


def test_a_georeferenced_mask_gives_map_coordinates_and_metres(cli, tmp_path):
    graph = convert_and_read(cli, save_geotiff(tmp_path / "a.tif", MASK, 0.5, nodata=0), tmp_path / "a.geojson")
    assert graph.attributes["crs"] == UTM
    assert graph.positions[graph.degrees == 3][0] == pytest.approx(to_map_coordinates(TEE, 0.5).positions[1], abs=0.3)
    assert (graph.lengths.sum(), graph.edge_radii.mean()) == pytest.approx((55, 1.5), rel=0.12)


def test_a_volume_of_thick_slices_gives_millimetres_through_its_affine(cli, tmp_path):
    z, y, x = np.indices((20, 40, 60))
    tube = (np.hypot(2 * (z - 9), 0.5 * (y - 20)) < 4.2) & (np.abs(x - 30) < 25)
    affine = np.array([[0, -0.5, 0, 7], [0.5, 0, 0, -3], [0, 0, 2, 100], [0, 0, 0, 1]])
    graph = convert_and_read(cli, save_nifti(tmp_path / "a.nii.gz", tube.astype(np.uint8), affine), tmp_path / "a.json")
    assert (len(graph.edges), graph.attributes["unit"]) == (1, "mm")
    assert graph.positions.mean(0) == pytest.approx([-3, 12, 118], abs=0.6)
    assert graph.edge_radii[0] == pytest.approx(4.2, abs=0.5)
