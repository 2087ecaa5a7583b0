import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import example, given, settings
from scipy import ndimage
from shapes import (
    TEE,
    apls_score,
    draw_image,
    draw_mask,
    length,
    save,
    save_geotiff,
    save_nifti,
    seeds,
    streets,
    to_map_coordinates,
    train_flags,
)

from unraster.configs.centerlines import CenterlineData, PatchAugment
from unraster.dataloading.centerlines.dataset import open_splits
from unraster.dataloading.centerlines.patches import PatchDataset
from unraster.dataloading.centerlines.resampled_image import IntensityStats, ResampledImage
from unraster.dataloading.centerlines.synthetic.vessels import random_vessel_tree
from unraster.dataloading.io.folders import LabelSearch, find_layout
from unraster.dataloading.io.rasters import open_raster
from unraster.dataloading.sampling import BatchDraw
from unraster.errors import InputError
from unraster.graphs.coordinates import crs
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms
from unraster.graphs.topology import expand_bends

SHAPE = (70, 100)
IMAGE, MASK = draw_image(TEE, SHAPE), draw_mask(TEE, SHAPE)
TREE = Graph.from_edges(
    [[8, 10, 6], [25, 12, 10], [40, 6, 14], [38, 24, 8]], [[0, 1], [1, 2], [1, 3]], radii=np.full(4, 2.0)
)
VOLUME, VOLUME_MASK = draw_image(TREE, (20, 30, 48)), draw_mask(TREE, (20, 30, 48))
AFFINE = np.array([[-0.5, 0, 0, 30], [0, 0.5, 0, 40], [0, 0, 0.5, -7], [0, 0, 0, 1]])
IN_MM = TREE.map_points(lambda points: points @ AFFINE[:3, :3].T + AFFINE[:3, 3], 0.5)
NOTHING = Graph.from_edges([[0, 0], [3, 3]], [[0, 1]])
AS_IS = IntensityStats([0.0], [1.0], eight_bit=False)


def open_data(path, **keys):
    return open_splits(CenterlineData(data_path=path, **keys))


def patches(cases, side, seed=0, **augment):
    data = PatchDataset(cases, side, 12, 4 if cases[0].graph.axes == 2 else 2, 5, PatchAugment(**augment))
    return data.read(BatchDraw(np.arange(6), np.arange(6, dtype=np.uint64) + np.uint64(seed)))[0]


def files(folder, layout):
    """Two of sample: {} in a name is 1 and 2."""
    for number in (1, 2):
        for name, content in layout.items():
            path = folder / name.format(number)
            content(path) if callable(content) else save(path, content)
            if path.suffix in (".png", ".jpg", ".tif", ".nii", ".gz"):
                with path.open("ab") as file:  # exact copies would count as one image
                    file.write(bytes(number + 2 * list(layout).index(name)))
    return folder


def geotiff(path):
    save_geotiff(path, IMAGE)


def nifti(path):
    save_nifti(path, VOLUME, AFFINE)


def shares(graph, size, order):
    return graph.map_points(lambda points: (points / size)[:, order], 0.01)


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK}, {}),
        ({"Images/a{}.jpg": IMAGE, "Labels/A{}_mask.tif": 255 * MASK}, {}),
        ({"{}_sat.jpg": IMAGE, "{}_mask.png": MASK}, {}),
        (
            {
                "train/images/a{}.png": IMAGE,
                "train/masks/a{}.png": MASK,
                "val/images/b{}.png": IMAGE,
                "val/masks/b{}.png": MASK,
            },
            {},
        ),
        ({"train/a{}.png": IMAGE, "train_labels/a{}.tif": MASK}, {}),
        (
            {
                "training/images/2{}_training.tif": IMAGE,
                "training/1st_manual/2{}_manual1.gif": 255 * MASK,
                "training/mask/2{}_training_mask.gif": 1 + 0 * MASK,
            },
            {},
        ),
        ({"images/train/a{}.png": IMAGE, "labels/train/a{}.png": MASK}, {}),
        ({"images/a{}.png": IMAGE, "masks/a{}_1st.png": MASK, "masks/a{}_2nd.png": 0 * MASK}, {"label_suffix": "_1st"}),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": 7 - 4 * MASK}, {"mask_class": 3}),
        (
            {"images/a{}.png": IMAGE, "masks/a{}.png": np.uint8([[0, 0, 255], [255, 0, 0]])[MASK]},
            {"mask_class": "#ff0000"},
        ),
        (
            {"region_{}_sat.png": IMAGE, "region_{}_gt.png": 0 * MASK, "region_{}_refine_gt_graph.p": TEE},
            {"label_suffix": ".p"},
        ),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK, "graphs/a{}.json": NOTHING}, {"labels_in": "masks"}),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK, "masks/a{}.json": NOTHING}, {"label_suffix": ".png"}),
        ({"images/a{}.png": IMAGE, "graphs/a{}.json": TEE}, {}),
        ({"images/a{}.tif": geotiff, "graphs/a{}.csv": TEE}, {}),
        (
            {
                "PS-RGB/RGB_img{}.tif": geotiff,
                "geojson_roads/roads_img{}.geojson": crs.reproject_graph(to_map_coordinates(TEE), crs.LON_LAT),
            },
            {},
        ),
        (
            {
                "raw/sample_00000{}_data.png": IMAGE,
                "seg/sample_00000{}_seg.png": MASK,
                "vtp/sample_00000{}_graph.vtp": shares(TEE, (100, 70), [1, 0]),
            },
            {"labels_in": "vtp"},
        ),
        ({"images/a{}.nii": nifti, "graphs/a{}.swc": IN_MM}, {}),
        (
            {"images/a{}.nii": nifti, "graphs/a{}.vtp": IN_MM.map_points(lambda points: points * (-1, -1, 1))},
            {"label_space": "lps"},
        ),
        ({"images/a{}.nii": nifti, "graphs/a{}.swc": TREE}, {"label_space": "pixel"}),
        (
            {
                "images/a{}.tif": lambda path: path.parent.mkdir(exist_ok=True) or tifffile.imwrite(path, VOLUME),
                "graphs/a{}.swc": TREE,
            },
            {},
        ),
        (
            {
                "imagesTr/a{}_0000.nii.gz": VOLUME,
                "imagesTr/a{}_0001.nii.gz": VOLUME,
                "labelsTr/a{}.nii.gz": VOLUME_MASK,
            },
            {},
        ),
        (
            {
                "train_data/raw/sample_00000{}_data.nii.gz": VOLUME,
                "train_data/vtp/sample_00000{}_graph.vtp": shares(TREE, (48, 30, 20), [0, 1, 2]),
            },
            {},
        ),
    ],
)
def test_labels_land_on_their_images_in_every_layout(tmp_path, layout, keys):
    train, val, preprocessing, *_ = open_data(files(tmp_path, layout), **keys)
    assert (len(train), len(val)) == ((2, 2) if "val/images/b{}.png" in layout else (1, 1))
    assert preprocessing.channels == 1 + ("imagesTr/a{}_0001.nii.gz" in layout)
    assert all(apls_score(case.graph, TEE if preprocessing.axes == 2 else TREE, snap=2) > 0.9 for case in train + val)


def test_one_file_may_label_many_images(tmp_path):
    for number in range(3):
        save_geotiff(tmp_path / f"images/AOI_img{number}.tif", IMAGE, corner=(500_000 + 100 * number, 4_000_000))
    rows = [f'AOI_img{number},"LINESTRING (0 9, {10 * number + 10} 9)"' for number in range(3)]
    (tmp_path / "all.csv").write_text("\n".join(["ImageId,WKT_Pix", *rows]))
    tee = expand_bends(TEE)
    two_tees = Graph.from_edges(
        [*tee.positions, *tee.positions + np.array([200, 0])], [*tee.edges, *tee.edges + len(tee.positions)]
    )
    save(tmp_path / "all.geojson", to_map_coordinates(two_tees))
    for name, lengths in (("all.csv", [10, 20, 30]), ("all.geojson", [110, 110])):
        train, val, *_ = open_data(tmp_path / "images", label_path=tmp_path / name)
        assert [
            case.graph.polylines.lengths.sum() for case in sorted(train + val, key=lambda case: case.name)
        ] == pytest.approx(lengths)


@pytest.mark.parametrize(
    ("layout", "named", "message"),
    [
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK[:60]}, "masks/a1.png", "100 x 60"),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK.T}, "masks/a1.png", "swapped"),
        ({"images/a{}.png": IMAGE, "masks/a1.png": MASK}, "images/a2.png", "no labels"),
        ({"images/a1.png": IMAGE, "masks/a{}.png": MASK}, "masks/a2.png", "no image"),
        ({"images/a{}.png": IMAGE}, "images", "found no labels"),
        (
            {"images/a{}.png": IMAGE, "masks/a{}_1st.png": MASK, "masks/a{}_2nd.png": MASK},
            "a1.png",
            "data.label_suffix _1st or _2nd",
        ),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK, "graphs/a{}.json": TEE}, "graphs, masks", "data.labels_in"),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": MASK, "masks/a{}.json": TEE}, "a1.json", "data.label_suffix"),
        ({"a{}_sat.png": IMAGE, "a{}_mask.png": MASK, "a{}_sat.json": TEE}, "a1_sat.json", "data.label_suffix"),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": 0 * MASK}, "masks/a", "no label lies"),
        ({"images/a{}.png": IMAGE, "masks/a{}.png": 1 - MASK}, "masks/a1.png", "data.mask_class"),
        ({"images/a{}.png": IMAGE, "graphs/a{}.json": TEE.translate(np.array([500, 0]))}, "a1.json", "off its image"),
        (
            {"images/a{}.png": IMAGE, "graphs/a{}.json": TEE.map_points(lambda points: points[:, ::-1])},
            "a1.json",
            "swapped",
        ),
        (
            {
                "images/a{}.png": draw_image(TEE, (100, 100)),
                "graphs/a{}.json": TEE.map_points(lambda points: points[:, ::-1]),
            },
            ".json",
            "swapped",
        ),
        ({"images/a{}.png": IMAGE, "graphs/a{}.geojson": to_map_coordinates(TEE)}, "a1.png", "no georeference"),
        ({"images/a{}.png": IMAGE, "graphs/a{}.swc": TREE}, "a1.swc", "in 3D"),
        (
            {
                "images/a{}.tif": geotiff,
                "graphs/a{}.geojson": to_map_coordinates(TEE).with_attributes(crs="EPSG:32612"),
            },
            "a1.geojson",
            "CRS",
        ),
        ({"images/a{}.tif": geotiff, "graphs/a{}.json": TEE}, "a1.json", "data.label_space to pixel"),
        (
            {"images/a{}.tif": geotiff, "masks/a{}.tif": lambda path: save_geotiff(path, MASK, 2)},
            "masks/a1.tif",
            "pixels off",
        ),
        (
            {
                "images/a{}.tif": lambda path: save_geotiff(path, IMAGE, crs='LOCAL_CS["Mine",UNIT["metre",1]]'),
                "masks/a{}.png": MASK,
            },
            "a1.tif",
            "unknown",
        ),
        (
            {"images/a{}.nii": nifti, "graphs/a{}.vtp": IN_MM.map_points(lambda points: points * (-1, -1, 1))},
            "a1.vtp",
            "lps",
        ),
        (
            {"images/img{}.png": IMAGE, "graphs/img{}.csv": TEE.with_attributes(source="img77")},
            "img1.csv",
            "only for img77",
        ),
        (
            {"images/a{}.nii": lambda path: save_nifti(path, VOLUME, np.diag([2, 2, 2, 1])), "graphs/a{}.swc": TREE},
            ".swc",
            "data.label_space to pixel",
        ),
        (
            {
                "train/images/a{}.png": IMAGE,
                "train/masks/a{}.png": MASK,
                "val/images/b{}.png": IMAGE,
                "val/masks/b{}.png": 0 * MASK,
            },
            "b1.png",
            "no label lies",
        ),
        (
            {"masks/a{}.png": MASK, "images/a{}.png": lambda path: save(path, "no picture")},
            "images/a1.png",
            "cannot be read",
        ),
    ],
)
def test_data_that_does_not_fit_together_is_refused_before_anything_is_written(cli, tmp_path, layout, named, message):
    error = cli(
        "train", *train_flags("roads", files(tmp_path / "data", layout), tmp_path, train__max_steps=1), status=2
    ).err
    assert named in error
    assert message in error
    assert not list(tmp_path.glob("runs/*/*"))


def test_a_subject_stays_on_one_side_of_the_split(tmp_path):
    files(
        tmp_path,
        {
            f"{kind}/child{child}_{{}}.png": content
            for child in range(5)
            for kind, content in (("images", IMAGE), ("masks", MASK))
        },
    )
    for seed in range(4):
        train, val = (
            {case.name[:6] for case in cases} for cases in open_data(tmp_path, subject=r"child(\d)", seed=seed)[:2]
        )
        assert (len(train), len(val), train & val) == (4, 1, set())


def test_the_labels_that_are_asked_for_are_taken_or_missed_but_never_replaced(tmp_path):
    files(tmp_path, {"images/{}.png": IMAGE, "drawn/{}.json": TEE, "graphs/{}.json": NOTHING})
    assert open_data(tmp_path, labels_in="drawn").train[0].label_path.parent.name == "drawn"
    with pytest.raises(InputError, match=r"data\.labels_in is masks, but .* has graphs"):
        open_data(tmp_path, labels_in="masks")


def test_copies_of_an_image_stay_on_one_side_of_the_split(tmp_path):
    for number in range(8):
        save(tmp_path / f"images/{number}.png", draw_image(TEE, SHAPE, seed=number % 4))
        save(tmp_path / f"masks/{number}.png", MASK)
    for seed in range(4):
        train, val = ({int(case.name[0]) % 4 for case in cases} for cases in open_data(tmp_path, seed=seed)[:2])
        assert (len(train), len(val), train & val) == (3, 1, set())


@pytest.mark.parametrize("crop", [False, True])
def test_what_lies_beyond_the_labels_can_be_left_out(tmp_path, crop):
    data = files(tmp_path, {"images/{}.png": draw_image(TEE, (300, 400)), "graphs/{}.json": TEE})
    (case,) = open_data(data, crop_to_labels=crop).train
    assert (case.size < 120).all() == crop
    assert length(case.graph) == pytest.approx(length(TEE))


def test_one_image_is_split_by_region_and_no_patch_sees_the_other(tmp_path):
    town = streets(1, 300)
    image, labels = save(tmp_path / "a.png", draw_image(town, (300, 300))), save(tmp_path / "a.json", town)
    (train,), (val,), *_ = open_data(image, label_path=labels)
    assert val.graph.polylines.lengths.sum() / town.polylines.lengths.sum() == pytest.approx(0.2, abs=0.03)
    train.image.cache()
    train.image._cached.values[:, val.low[1] : val.high[1], val.low[0] : val.high[0]] = np.nan
    assert all(patches([train], 128, seed).images.isfinite().all() for seed in range(0, 60, 6))


@pytest.fixture(scope="module", params=[2, 3])
def clean_cases(request, tmp_path_factory):
    folder, shape = tmp_path_factory.mktemp("clean"), ((200, 200), (64,) * 3)[request.param - 2]
    graph = streets(2, 200) if request.param == 2 else random_vessel_tree(np.random.default_rng(3), 64)
    name = "images/{}.png" if request.param == 2 else "images/{}.nii"
    return open_data(
        files(folder, {name: 255 * draw_mask(graph, shape), "graphs/{}.json": graph}), pixel_size=0.8
    ).train


@settings(max_examples=8)
@given(seed=seeds)
@example(seed=5260818)  # nearly all of its targets are on the thinnest vessels
def test_image_and_targets_move_together_under_augmentation(clean_cases, seed):
    axes = clean_cases[0].graph.axes
    side, stride = (64, 4) if axes == 2 else (24, 2)
    batch = patches(clean_cases, side, seed, contrast=0, noise=0, on_labels=1)  # or all six patches may be empty
    offsets, images = batch.offsets.numpy(), batch.images[:, 0].numpy()
    patch, *cells = (batch.loss_mask.numpy() & (norms(offsets) < stride)).nonzero()
    targets = (np.array(cells).T + 0.5) * stride - 0.5 + offsets[patch, *cells][:, ::-1]
    inside = ((targets > 1) & (targets < side - 2)).all(1)
    radii = batch.radii.numpy()[patch, *cells][inside, None]
    images = (images - images.min()) / np.ptp(images)

    def brightness(shifts):
        return ndimage.map_coordinates(images, [patch[inside], *(targets[inside] + shifts).T], order=1)

    # Resampling blurs the thinnest vessels to about a third of the full brightness.
    assert (brightness(0) > 0.25).mean() > 0.97
    # The walls on both sides are equally bright. A shift of half a pixel makes them differ by 0.2 to 0.3.
    for direction in np.eye(axes):
        assert abs((brightness(radii * direction) - brightness(-radii * direction)).mean()) < 0.17


def test_links_are_true_along_a_road_and_false_between_neighbouring_ones(tmp_path):
    roads = Graph.from_edges([[0, 30], [99, 30], [0, 40], [99, 40]], [[0, 1], [2, 3]], radii=np.full(4, 2.0))
    batch = patches(
        open_data(files(tmp_path, {"images/{}.png": draw_image(roads, SHAPE), "graphs/{}.json": roads})).train,
        64,
        rotate=False,
        scale=0,
    )
    steps = (batch.anchors[0, :, None] - batch.anchors[0]).abs()
    near = steps.norm(dim=-1) < 20
    assert torch.equal(batch.connected[0][near], steps[near][:, 1] < 1)
    assert 0.3 < batch.connected[0][near].float().mean() < 0.7


@pytest.mark.parametrize("how", ["value", "nnunet", "mask nodata", "image nodata", "nan"])
def test_ignored_and_nodata_pixels_teach_nothing(tmp_path, how):
    hidden = np.indices(SHAPE)[1] >= 60
    image = {"image nodata": np.where(hidden, 0, IMAGE), "nan": np.where(hidden, np.nan, IMAGE)}.get(how, IMAGE)
    mask = MASK if image is not IMAGE else np.where(hidden, 9, MASK)
    layout = {
        "images/{}.tif": lambda path: save_geotiff(path, image, nodata=0 if how == "image nodata" else None),
        "masks/{}.tif": lambda path: save_geotiff(path, mask, nodata=9 if how == "mask nodata" else None),
    }
    save(tmp_path / "dataset.json", {"labels": {"ignore": 9} if how == "nnunet" else {}})
    cases = open_data(files(tmp_path, layout), ignore_values=[9] * (how == "value")).train
    cases[0].image.cache()
    cases[0].image._cached.values[:, hidden] = 1e4
    batch = patches(cases, 64)
    touched = torch.nn.functional.max_pool2d(batch.images, 4)[:, 0] > 200
    assert touched.any()
    assert batch.loss_mask.any()
    assert not (touched & batch.loss_mask).any()


@settings(max_examples=15)
@given(seed=seeds)
def test_a_resampled_window_is_a_part_of_the_whole_and_keeps_places(tmp_path_factory, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "ramp.tif"
    save(path, np.indices((90, 120), np.float32)[1])
    image = ResampledImage(
        open_raster(path), np.exp(random.uniform(-1.2, 1, 2)), AS_IS, IntensityStats([0.0], [10.0], False), 1
    )
    whole, low = image.read_whole().values, random.integers(image.size // 2)
    high = random.integers(low + 1, image.size + 1)
    assert np.array_equal(image.read(low, high).values, whole[:, low[1] : high[1], low[0] : high[0]])
    places = image.to_world(Graph.from_edges([[x, 0] for x in range(3, image.size[0] - 3)], [])).positions[:, 0]
    assert 10 * whole[0, 0, 3:-3] == pytest.approx(places, abs=0.1)


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"compression": "lzw"}, [1, 1, 1]),
        ({"tile": (16, 16), "compression": "zlib"}, [1, 1, 1]),
        ({"tile": (16, 16, 16), "volumetric": True}, [1, 1, 1]),
        (
            {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "ZYX", "spacing": 2, "unit": "micron"}},
            [0.25, 0.25, 2],
        ),
        (
            {
                "ome": True,
                "metadata": {
                    "axes": "ZYX",
                    "PhysicalSizeX": 0.3,
                    "PhysicalSizeY": 0.3,
                    "PhysicalSizeZ": 1500,
                    "PhysicalSizeZUnit": "nm",
                },
            },
            [0.3, 0.3, 1.5],
        ),
    ],
)
def test_a_tiff_stack_is_read_by_windows_with_its_voxel_size(tmp_path, options, spacing):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME.astype(np.uint16), **options)
    raster = open_raster(tmp_path / "a.tif")
    assert (raster.size.tolist(), raster.affine.spacing.tolist()) == ([48, 30, 20], pytest.approx(spacing))
    for low, high in (((5, 3, 2), (40, 20, 9)), ((20, 18, 2), (48, 30, 9)), ((0, 0, 8), (9, 9, 20))):
        assert np.array_equal(
            raster.read(np.array(low), np.array(high)).values[0],
            VOLUME[tuple(map(slice, low, high, strict=True))[::-1]],
        )


def test_a_stack_that_was_written_a_slice_at_a_time_is_a_volume(tmp_path):
    for layer in VOLUME:
        tifffile.imwrite(tmp_path / "a.tif", layer, append=True)
    assert np.array_equal(open_raster(tmp_path / "a.tif").read().values[0], VOLUME)


def test_an_image_cannot_make_the_reader_open_another_file(tmp_path):
    other = save_geotiff(tmp_path / "other.tif", IMAGE)
    band = (
        f"<VRTRasterBand band='1'><SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource></VRTRasterBand>"
    )
    (tmp_path / "a.png").write_text(f"<VRTDataset rasterXSize='100' rasterYSize='70'>{band}</VRTDataset>")
    with pytest.raises(InputError, match="cannot be read"):
        open_raster(tmp_path / "a.png")


def test_finding_nothing_where_there_is_nothing_earns_no_score(cli, tmp_path):
    data = files(
        tmp_path / "data",
        {"images/a{}.png": IMAGE, "masks/a{}.png": MASK, "images/b{}.png": IMAGE, "masks/b{}.png": 0 * MASK},
    )
    assert (
        "window_apls 0.0000"
        in cli("train", *train_flags("roads", data, tmp_path, data__val_path=data, train__max_steps=1)).err
    )


def test_a_resume_refuses_changed_labels(cli, tmp_path):
    data = files(tmp_path / "data", {"images/{}.png": IMAGE, "masks/{}.png": MASK})
    cli("train", *train_flags("roads", data, tmp_path, train__max_steps=2, train__save_val="true"))
    (true,) = (tmp_path / "runs/roads_0/val_samples").glob("*true.jsonl")
    assert len(json.loads(true.read_text())["edges"]) == 3
    shutil.rmtree(data / "masks")
    files(data, {"masks/{}.png": np.roll(MASK, 1, 0)})
    assert (
        "other labels"
        in cli("train", *train_flags("roads", data, tmp_path, train__max_steps=4), "--resume", "auto", status=2).err
    )
    assert "has changed" in cli("evaluate", tmp_path / "runs/roads_0", status=2).err


def test_an_image_that_a_table_lacks_is_not_given_anothers_graph(tmp_path):
    for name in ("tile_0_0", "tile_0_1", "tile_1_0"):
        save(tmp_path / f"images/{name}.png", IMAGE)
    rows = "".join(f'{name},"LINESTRING (10 20, 85 20)"\n' for name in ("tile_0_0", "tile_0_1"))
    (tmp_path / "a.csv").write_text(f"ImageId,WKT_Pix\n{rows}")
    with pytest.raises(InputError, match=r"no graph for .*tile_1_0"):
        open_data(tmp_path / "images", label_path=tmp_path / "a.csv")


def test_a_second_observers_masks_in_the_same_folder_are_no_images(tmp_path):
    files(tmp_path, {"eye_{}L.png": IMAGE, "eye_{}L_1stHO.png": MASK, "eye_{}L_2ndHO.png": MASK})
    assert [sample.name for sample in find_layout(tmp_path, LabelSearch(suffix="_1stHO")).samples] == [
        "eye_1L",
        "eye_2L",
    ]
