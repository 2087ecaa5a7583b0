"""The files of instruments and of Gwyddion, and scans that were stopped or have several passes."""

import importlib.util

import numpy as np
import pytest
from gsffile import write_gsf
from gwyfile.objects import GwyContainer, GwyDataField
from scan_files import as_rows, assert_holds, make_stack, open_scan, pixels_of, write_nanonis, write_omicron

from unraster.dataloading.afm.readers.arrays import stacks_from_array
from unraster.dataloading.afm.readers.base import ReadOptions
from unraster.errors import InputError

STACK = make_stack(3)
IMAGE = STACK[..., 0]
SPACING = [0.125, 0.2]
FEEDBACK_ON = {"Z-CONTROLLER": "\tName\ton\n\tlog Current\t1"}


def write_simple_field(path, image=IMAGE, **header):
    write_gsf(path, np.float32(as_rows(image)), {"XReal": 9e-10, "YReal": 8e-10, "XYUnits": "m", **header})
    return path


def write_gwy(path, images):
    container = GwyContainer()
    for number, (title, image) in enumerate(images.items()):
        container[f"/{number}/data/title"] = title
        container[f"/{number}/data"] = GwyDataField(as_rows(image), 9e-10, 8e-10, si_unit_xy="m")
    container.tofile(str(path))
    return path


def write_series(folder, stack, heights=(0.2, 0.1, 0), **fields):
    for number, (image, height) in enumerate(zip(np.moveaxis(stack, 2, 0), heights, strict=True)):
        write_nanonis(folder / f"a{number}.sxm", {"Z": 0 * image + height * 1e-10, "df": image}, **fields)
    return folder


def write_passes(path, lifts, **fields):
    """A lift of None is a pass that plays nothing back."""
    rows = "".join(2 * f"\n\t-1\t{str(lift is not None).upper()}\t{(lift or 0) * 1e-10}" for lift in lifts)
    fields["Multipass-Config"] = "\tRecord-Ch\tPlayback\tPlayback-Offset" + rows
    channels = {f"[P{number + 1}]_Frequency_Shift": STACK[..., number] for number in range(len(lifts))}
    return write_nanonis(path, channels, **fields)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_nanonis(folder / "a.sxm", {"Current": -IMAGE, "OC_M1_Freq._Shift": IMAGE}),
        lambda folder: write_simple_field(folder / "a.gsf"),
        lambda folder: write_simple_field(folder / "a.gsf", Title="Aux 1", ZUnits="Hz"),
        lambda folder: write_gwy(folder / "a.gwy", {"Z (Forward)": -IMAGE, "df (Backward)": -IMAGE, "Δf": IMAGE}),
        lambda folder: write_omicron(folder, {"4_1.Z": -IMAGE, "4_1.Df": IMAGE}) / "day--4_1.Z_mtrx",
    ],
    ids=["sxm", "gsf unnamed", "gsf in hertz", "gwy", "omicron"],
)
def test_one_scan_is_a_stack_of_its_forward_frequency_shift_with_y_up(tmp_path, write):
    file = open_scan(write(tmp_path))
    assert_holds(file, STACK[..., :1])
    assert (file.windows().spacing[0].tolist(), file.heights()) == (pytest.approx(SPACING), None)


@pytest.mark.parametrize(
    ("write", "channels"),
    [
        (lambda folder: write_nanonis(folder / "a.sxm", {"Z": IMAGE, "Current": IMAGE}), "Z, Current"),
        (lambda folder: write_simple_field(folder / "a.gsf", ZUnits="m"), "one with no name in m"),
        (lambda folder: write_gwy(folder / "a.gwy", {"Topography": IMAGE, "dF/dV": IMAGE}), "Topography, dF/dV"),
        (lambda folder: write_omicron(folder, {"4_1.Z": IMAGE}), "Z"),
    ],
)
def test_a_scan_without_a_frequency_shift_lists_its_channels(tmp_path, write, channels):
    with pytest.raises(InputError, match=rf"no frequency shift among its channels: {channels}\."):
        open_scan(write(tmp_path))


def test_images_in_one_gwyddion_file_are_a_series_only_if_their_titles_have_heights(tmp_path):
    file = open_scan(write_gwy(tmp_path / "a.gwy", {"df 50pm": IMAGE, "df 20pm": STACK[..., 1]}))
    assert_holds(file, STACK[..., :2])
    assert file.heights()[0].tolist() == pytest.approx([0.5, 0.2])
    with pytest.raises(InputError, match="several images of the frequency shift: df, df levelled"):
        open_scan(write_gwy(tmp_path / "a.gwy", {"df": IMAGE, "df levelled": IMAGE}))


@pytest.mark.parametrize("kept", [0, 38, 5000])
def test_a_file_that_was_cut_short_is_named(tmp_path, kept):
    omicron = write_omicron(tmp_path, {"4_1.Df": IMAGE}) / "day--4_1.Df_mtrx"
    for path in (write_gwy(tmp_path / "a.gwy", {"df": IMAGE}), write_simple_field(tmp_path / "a.gsf"), omicron):
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(InputError, match=f"{path.name} cannot be read as"):
            open_scan(path)


def test_an_omicron_series_goes_by_run_and_cycle_and_has_the_heights_of_its_z_channel(tmp_path):
    scans = {}
    for number, name in enumerate(("9_9", "9_10", "10_1")):
        scans |= {f"{name}.Df": STACK[..., number], f"{name}.Z": 0 * IMAGE - 15 * number}
    file = open_scan(write_omicron(tmp_path, scans))
    assert_holds(file, STACK)
    assert file.heights()[0].tolist() == pytest.approx([0, -0.15, -0.3])
    (tmp_path / "day--9_9.Df_mtrx").rename(tmp_path / "day--1_1.Df_mtrx")
    with pytest.raises(InputError, match=r"1_1\.Df_mtrx is not listed in day_0001\.mtrx"):
        open_scan(tmp_path)
    (tmp_path / "day_0001.mtrx").unlink()
    with pytest.raises(InputError, match=r"day_0001\.mtrx is missing"):
        open_scan(tmp_path)


@pytest.mark.parametrize(
    ("name", "start", "called"),
    [
        ("A1.dat", b"[Paramco32]\r\nDAC-Type=20bit", "a Createc scan"),
        ("a.sm4", b"8\0" + "STiMage 005.006 1".encode("utf-16-le"), "an RHK scan"),
        ("a.f.ch15", b"WSxM file copyright UAM\r\nSxM Image file\r\n", "a WSxM image"),
    ],
)
def test_a_format_with_no_reader_is_named_with_its_export_which_is_then_read(tmp_path, name, start, called):
    (tmp_path / name).write_bytes(start + bytes(100))
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(InputError, match=rf"{name} is {called}.*as \.gsf"):
            open_scan(path)
    write_simple_field(tmp_path / "export.gsf")
    assert_holds(open_scan(tmp_path), STACK[..., :1])


def test_a_missing_reader_names_the_extra_once(tmp_path, monkeypatch):
    for number in range(2):
        write_simple_field(tmp_path / f"{number}.gsf")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError) as refusal:
        open_scan(tmp_path)
    assert str(refusal.value).count("'.[instruments]'") == 1


def test_the_passes_of_one_file_are_its_heights_or_one_is_picked(tmp_path):
    path = write_passes(tmp_path / "a.sxm", [None, -0.2, -0.4])
    assert_holds(open_scan(path), STACK)
    assert open_scan(path).heights()[0].tolist() == pytest.approx([0, -0.2, -0.4])
    assert_holds(open_scan(path, scan_pass=2), STACK[..., 1:2])
    with pytest.raises(InputError, match=r"passes \[P1\], \[P2\], \[P3\]"):
        open_scan(path, scan_pass=4)
    with pytest.raises(InputError, match=r"data\.scan_pass"):
        open_scan(write_passes(path, [None, 0, 0]))


def test_what_was_scanned_with_feedback_is_not_read(tmp_path):
    file = open_scan(write_passes(tmp_path / "a.sxm", [None, -0.2, -0.4], **FEEDBACK_ON))
    assert_holds(file, STACK[..., 1:])
    assert "follows the contour" in file.notes[0]
    write_nanonis(tmp_path / "b.sxm", {"df": IMAGE}, **FEEDBACK_ON)
    for name in ("a.sxm", "b.sxm"):
        with pytest.raises(InputError, match="with the feedback on"):
            open_scan(tmp_path / name, scan_pass=1)


def test_a_series_is_cut_to_the_lines_that_all_have_and_keeps_its_place(tmp_path):
    stack = STACK.copy()
    stack[:, :4, 1] = stack[30:, 4, 1] = np.nan
    file = open_scan(write_series(tmp_path, stack, SCAN_DIR="down"))
    assert_holds(file, STACK[:, 5:])
    assert file.windows().origin[0].tolist() == pytest.approx([0, 5 * 0.2])
    assert file.heights()[0].tolist() == pytest.approx([0.2, 0.1, 0])
    assert "missing from a1.sxm, so only 35 of 40 lines" in file.notes[0]


def test_a_scan_that_was_stopped_early_is_left_out_if_the_heights_are_known(tmp_path):
    stack = STACK.copy()
    stack[:, 10:, 1] = np.nan
    file = open_scan(write_series(tmp_path, stack))
    assert_holds(file, STACK[..., ::2])
    assert file.heights()[0].tolist() == pytest.approx([0.2, 0])
    assert "too many lines are missing from a1.sxm" in file.notes[0]
    with pytest.raises(InputError, match=r"only 10 lines are whole in a1\.sxm"):
        open_scan(tmp_path / "a1.sxm")
    with pytest.raises(InputError, match="heights of the others are not known"):
        open_scan(write_series(tmp_path, stack, heights=(0, 0, 0)))


def test_a_hole_inside_a_scan_is_refused(tmp_path):
    stack = STACK.copy()
    stack[5, 20, 2] = np.nan
    with pytest.raises(InputError, match=r"NaN or infinite pixels inside a2\.sxm"):
        open_scan(write_series(tmp_path, stack))


def test_other_formats_lose_their_unscanned_lines_too(tmp_path):
    filled, blank = IMAGE.copy(), IMAGE.copy()
    filled[:, 30:], blank[:, 30:] = 0, np.nan
    np.save(tmp_path / "a.npy", blank)
    write_omicron(tmp_path, {"1_1.Df": IMAGE[:, :30]})
    for path in (write_simple_field(tmp_path / "a.gsf", filled), tmp_path / "a.npy", tmp_path / "day--1_1.Df_mtrx"):
        assert_holds(open_scan(path), STACK[:, :30, :1])


def test_a_flat_background_is_not_taken_for_unscanned_lines(tmp_path):
    image = np.zeros_like(IMAGE)
    image[20:40, 10:30] = IMAGE[20:40, 10:30]
    assert open_scan(write_simple_field(tmp_path / "a.gsf", image)).shape == IMAGE.shape


def test_scans_of_one_area_may_differ_in_pixels_but_not_in_size(tmp_path):
    write_nanonis(tmp_path / "a3.sxm", {"Z": np.full((144, 80), -1e-11), "df": np.kron(IMAGE, np.ones((2, 2)))})
    pixels = pixels_of(open_scan(write_series(tmp_path, STACK)))
    np.testing.assert_allclose(pixels[..., 3], pixels[..., 0], atol=1e-3)
    write_nanonis(tmp_path / "a3.sxm", {"df": IMAGE}, SCAN_RANGE="2E-9 2E-9")
    with pytest.raises(InputError, match=r"a3\.sxm differ in size from a0\.sxm"):
        open_scan(tmp_path)


def test_an_array_of_two_axes_is_one_height(tmp_path):
    np.savez(tmp_path / "a.npz", data=IMAGE, lengthX=9, lengthY=8)
    file = open_scan(tmp_path / "a.npz")
    assert_holds(file, STACK[..., :1])
    assert (file.windows().spacing[0].tolist(), file.notes) == (pytest.approx(SPACING), [])
    assert "mirrored: give --axes zyx" in stacks_from_array(tmp_path, IMAGE, ReadOptions()).notes[0]
    for axes in ("zyx", "yxz"):
        assert_holds(stacks_from_array(tmp_path, IMAGE.T, ReadOptions(axes=axes)), STACK[..., :1])


def test_an_archive_may_record_its_heights(tmp_path):
    np.savez(tmp_path / "a.npz", data=STACK, heights=[1, 1.5, 1.7])
    assert open_scan(tmp_path / "a.npz").heights().tolist() == [[1, 1.5, 1.7]]
    np.savez(tmp_path / "a.npz", data=STACK, heights=[1, 1.5])
    with pytest.raises(InputError, match="heights must have a number in angstrom for each of its 3 slices"):
        open_scan(tmp_path / "a.npz")
