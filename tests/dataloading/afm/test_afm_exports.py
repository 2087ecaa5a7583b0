"""Scans that were exported as pictures, figures or text."""

import numpy as np
import pytest
import tifffile
from matplotlib.figure import Figure
from matplotlib.image import imsave
from PIL import Image, ImageOps
from scan_files import as_rows, assert_holds, make_stack, open_scan, pixels_of
from scipy import ndimage

from unraster.dataloading.afm.readers.series import find_heights_in_names
from unraster.dataloading.afm.readers.sources import as_one_series, find_sources
from unraster.errors import InputError

STACK = make_stack(3)
IMAGE = STACK[..., 0]


def picture(image=IMAGE):
    return Image.fromarray(np.uint8(as_rows(image)))


def blob(width):
    """A dark molecule on a background that is flat and white."""
    x, y = np.mgrid[-36:36, -20:20]
    return np.round(255 - 255 * np.exp(-(x**2 / 3 + y**2) / width**2))


def draw(image=IMAGE, colour_map="gray"):
    figure = Figure((3, 2))
    axes = figure.subplots()
    return figure, axes, axes.imshow(as_rows(image), colour_map, interpolation="nearest")


def write_text(path, separator="\t", header="", rows=None):
    rows = as_rows(IMAGE) / 8 if rows is None else rows
    path.write_text(header + "".join(separator.join(f"{value:g}" for value in row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("names", "heights"),
    [
        (["100pm DBP", "85pm DBP"], [1, 0.85]),
        (["01_z=0.12nm_3nm", "02_z=0.1nm_3nm"], [1.2, 1]),
        (["z-0.3A", "z0Å", "z+0.2 Angstrom"], [-0.3, 0, 0.2]),
        (["dz-20pm", "dz-40pm"], [-0.2, -0.4]),
        (["scan-20pm", "scan-40pm"], [0.2, 0.4]),
        (["a_m20pm", "a_0pm", "a_p30pm"], [-0.2, 0, 0.3]),
        (["1p5A", "1,75A"], [1.5, 1.75]),
        (["2nm_1", "3nm_2"], None),
        (["50pA_1", "60pA_2"], None),
        (["50pm", "overview"], None),
    ],
)
def test_heights_are_found_in_names(names, heights):
    found = find_heights_in_names(names)
    assert found is None if heights is None else found.tolist() == pytest.approx(heights)


def test_pictures_of_unequal_size_keep_their_top_left_corner_and_the_heights_in_their_names(tmp_path):
    picture(STACK[:, 2:, 0]).save(tmp_path / "70pm a.png")
    picture(STACK[:71, :, 1]).save(tmp_path / "85pm a.png")
    picture(STACK[:, :, 2]).save(tmp_path / "130pm a.png")
    file = open_scan(tmp_path)
    assert_holds(file, STACK[:71, 2:])
    assert (file.heights()[0].tolist(), file.order_is_certain) == (pytest.approx([0.7, 0.85, 1.3]), False)
    assert "one top left corner" in file.notes[0]


def test_a_picture_of_the_same_shape_is_resampled_and_any_other_is_refused(tmp_path):
    for number, image in enumerate((np.kron(IMAGE, np.ones((2, 2))), IMAGE, IMAGE)):
        picture(image).save(tmp_path / f"{number}.png")
    assert_holds(open_scan(tmp_path), STACK[..., [0, 0, 0]])
    picture(IMAGE[:40]).save(tmp_path / "0.png")
    with pytest.raises(InputError, match=r"0\.png differ in size from 1\.png"):
        open_scan(tmp_path)


def test_a_jpeg_is_read_as_viewers_show_it(tmp_path):
    exif = Image.Exif()
    exif[274] = 2  # its orientation: stored mirrored
    ImageOps.mirror(picture()).convert("RGB").save(tmp_path / "a.JPG", quality=95, exif=exif)
    assert_holds(open_scan(tmp_path / "a.JPG"), STACK[..., :1], tolerance=5)


def test_a_tiff_of_several_pages_is_a_stack_by_itself(tmp_path):
    first, *others = (Image.fromarray(np.float32(as_rows(STACK[..., number]))) for number in range(3))
    files = [tmp_path / "a1.tif", tmp_path / "a2.tif"]
    for file in files:
        first.save(file, save_all=True, append_images=others)
    assert_holds(open_scan(files[0]), STACK)
    assert ([source.path for source in find_sources(tmp_path)], as_one_series(files)) == (files, None)
    first.save(files[1])
    with pytest.raises(InputError, match=r"a1\.tif has several pages"):
        open_scan(tmp_path)


def test_a_tiff_of_doubles_is_refused_with_its_cure(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    with pytest.raises(InputError, match="64 bits a pixel, save it with 32"):
        open_scan(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("mode", "fill", "border"),
    [
        ("L", 255, (5, 9, 7, 3)),
        ("L", 0, (5, 9, 7, 3)),
        ("RGB", (200, 220, 255), (5, 9, 7, 3)),
        ("RGBA", (0, 0, 0, 0), (5, 9, 7, 3)),
        ("L", 255, (0, 0, 0, 12)),
    ],
)
def test_a_margin_is_cut_off_and_stated(tmp_path, mode, fill, border):
    image = np.round(100 + IMAGE / 8)
    ImageOps.expand(picture(image).convert(mode), border, fill).save(tmp_path / "a.png")
    file = open_scan(tmp_path / "a.png")
    assert_holds(file, image[..., None])
    left, top, right, bottom = border
    assert f"{left} pixels at the left, {right} at the right, {top} at the top and {bottom} at the" in file.notes[0]


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_figure_is_cut_to_its_scan(tmp_path, name):
    figure, axes, shown = draw()
    axes.set(title="PTCDA", xlabel="x (nm)")
    figure.colorbar(shown)
    figure.savefig(tmp_path / name)
    found = pixels_of(open_scan(tmp_path / name))[..., 0]
    assert found.shape == pytest.approx(axes.get_window_extent().size, abs=5)
    resampled = ndimage.zoom(found, np.divide(IMAGE.shape, found.shape), order=1)
    assert np.corrcoef(resampled.ravel(), IMAGE.ravel())[0, 1] > 0.95


def test_a_slice_as_white_as_its_margin_is_cut_like_the_others(tmp_path):
    for number, image in enumerate((blob(6), IMAGE / 2)):
        ImageOps.expand(picture(image), 8, 255).save(tmp_path / f"{number}.png")
    assert_holds(open_scan(tmp_path), np.stack([blob(6), np.floor(IMAGE / 2)], -1))


@pytest.mark.parametrize(
    "image", [blob(3), blob(6), 255 - blob(4), np.tile(np.minimum(6 * np.arange(40) + 60, 255), (72, 1))]
)
def test_a_flat_background_is_no_margin(tmp_path, image):
    picture(image).save(tmp_path / "a.png")
    assert_holds(open_scan(tmp_path / "a.png"), image[..., None])


def test_a_figure_that_cannot_be_cut_to_one_clean_scan_is_refused(tmp_path):
    gridded, axes, _ = draw()
    axes.grid(linewidth=2, color="white")
    panels = Figure((3, 2))
    for axes in panels.subplots(1, 2):
        axes.imshow(IMAGE, "gray")
    frameless, axes, _ = draw(blob(6))
    axes.spines[:].set_visible(False)
    for figure, said in (
        (gridded, "a grid"),
        (panels, "several panels"),
        (frameless, "cannot be told from its margin"),
    ):
        figure.savefig(tmp_path / "a.png")
        with pytest.raises(InputError, match=rf"a\.png is a figure.*{said}"):
            open_scan(tmp_path / "a.png")


def test_only_a_colour_map_that_can_be_inverted_is_read(tmp_path):
    for colour_map in ("viridis", "afmhot"):
        imsave(tmp_path / "a.png", as_rows(IMAGE), 0, 255, colour_map)
        file = open_scan(tmp_path / "a.png")
        assert_holds(file, STACK[..., :1], tolerance=1.1)
        assert colour_map in file.notes[0]
    imsave(tmp_path / "a.png", IMAGE, cmap="RdBu")
    with pytest.raises(InputError, match="is in colour"):
        open_scan(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("separator", "change"),
    [
        (" ", lambda text: text),
        (",", lambda text: "\ufeffScan 3,,\n" + text.replace("\n", ",,\r\n") + ",,,\r\n"),
        (";", lambda text: text.replace(".", ",")),
        ("\t", lambda text: text.replace(".", ",").replace("\n", "\n\n")),
        ('";"', lambda text: "".join(f'"{line}"\n' for line in text.splitlines()).replace(".", ",").replace(";", ",")),
    ],
    ids=["spaces", "title and empty cells", "semicolons", "double spacing", "quoted decimal commas"],
)
def test_a_text_matrix_has_its_top_line_first(tmp_path, separator, change):
    path = write_text(tmp_path / "a.csv", separator)
    path.write_bytes(change(path.read_text()).encode())
    file = open_scan(path)
    assert_holds(file, STACK[..., :1] / 8)
    assert file.windows() is None


def test_the_headers_of_gwyddion_and_wsxm_give_the_size_and_the_channel(tmp_path):
    gwyddion = "# Channel: df (Forward)\n# Width: 0,90 nm\n# Height: 800 pm\n# Value units: Hz\n"
    write_text(tmp_path / "a.txt", header=gwyddion)
    wsxm = "WSxM file copyright UAM\nWSxM ASCII Matrix file\nX Amplitude: 0.9 nm\nY Amplitude: 8 Å\nZ Amplitude: 2 V\n"
    turned = write_text(tmp_path / "b.txt", rows=as_rows(IMAGE)[::-1, ::-1] / 8)
    turned.write_bytes(wsxm.encode("latin-1") + turned.read_bytes())
    for path in tmp_path.iterdir():
        assert_holds(open_scan(path), STACK[..., :1] / 8)
        assert open_scan(path).windows().spacing[0].tolist() == pytest.approx([0.125, 0.2])
    with pytest.raises(InputError, match="among its channels: Topography in m"):
        open_scan(write_text(tmp_path / "a.txt", header="# Channel: Topography\n# Value units: m\n"))


def test_the_numbers_of_a_spreadsheets_rows_and_columns_are_left_out(tmp_path):
    header = "".join(f",{column}" for column in range(72)) + "\n"
    file = open_scan(write_text(tmp_path / "a.csv", ",", header, np.c_[0.2 * np.arange(40), as_rows(IMAGE)]))
    assert_holds(file, STACK[..., :1])
    assert "first row and column" in file.notes[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text[:-20].encode(), r"line 40 has \d+ numbers, and line 1 has 72"),
        (lambda text: (text + "Total 5\n").encode(), "line 41 has 'Total', which is not a number"),
        (lambda text: (text + "\n" + text).encode(), "another matrix seems to begin in line 42"),
        (lambda text: ("#DIV/0!\t" + text).encode(), "line 1 has '#DIV/0!'"),
        (lambda text: text.encode("utf-16"), "UTF-16"),
        (lambda text: b"x y z\n" + 100 * b"0 1 2\n", "no line of 16 or more numbers"),
    ],
)
def test_text_that_is_not_one_matrix_is_refused(tmp_path, change, said):
    path = write_text(tmp_path / "a.txt")
    path.write_bytes(change(path.read_text()))
    with pytest.raises(InputError, match=said):
        open_scan(path)


def test_matrices_are_read_before_their_previews_and_notes_are_not(tmp_path):
    (tmp_path / "notes.txt").write_text("CO tip, 5 K")
    picture().save(tmp_path / "preview.png")
    assert_holds(open_scan(tmp_path), STACK[..., :1])
    for number in range(3):
        write_text(tmp_path / f"z{number + 9}.txt", rows=as_rows(STACK[..., number]))
    assert_holds(open_scan(tmp_path), STACK)
