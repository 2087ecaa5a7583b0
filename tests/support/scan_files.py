"""Writing scans as instruments do, and reading them back as the product does."""

import struct

import numpy as np
from scipy import ndimage

from unraster.dataloading.afm.readers.base import ReadOptions
from unraster.dataloading.afm.readers.parts import open_part


def make_stack(slices=1, shape=(72, 40)):
    """Smooth noise of (x, y, slices) from 20 to 230: no two slices, and no slice and its mirror image, are alike."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*shape, slices)), (3, 3, 0))
    return np.round(20 + 210 * (noise - noise.min()) / np.ptp(noise))


def as_rows(image):
    """An (x, y) image with y up as a picture shows it: the top row first."""
    return image.T[::-1]


def open_scan(path, **options):
    return open_part(path, ReadOptions(**options)).file


def pixels_of(file):
    return file.pixels(np.arange(1))[0]


def assert_holds(file, stack, tolerance=1e-3):
    np.testing.assert_allclose(pixels_of(file), stack - stack.mean((0, 1)), atol=tolerance)


def write_nanonis(path, channels, direction="both", **fields):
    """`channels` has (x, y) images of 9 by 8 angstrom by their names, and `fields` adds to the header."""
    columns, rows = next(iter(channels.values())).shape
    header = {"NANONIS_VERSION": "2", "SCANIT_TYPE": "FLOAT MSBFIRST", "ACQ_TIME": "1", "SCAN_TIME": "1 1", "BIAS": "0"}
    header |= {"SCAN_PIXELS": f"{columns} {rows}", "SCAN_RANGE": "9.0E-10 8.0E-10", "SCAN_OFFSET": "0 0"}
    header |= {"SCAN_DIR": "up", **fields}
    header["DATA_INFO"] = "\tChannel\tName\tUnit\tDirection\n"
    images = []
    for name, image in channels.items():
        header["DATA_INFO"] += f"\t1\t{name}\tHz\t{direction}\n"
        forward = image.T if header["SCAN_DIR"] == "up" else as_rows(image)
        images += {"both": [forward, forward[:, ::-1]], "forward": [forward], "backward": [forward[:, ::-1]]}[direction]
    text = "".join(f":{key}:\n{value}\n" for key, value in header.items()) + ":SCANIT_END:\n\n\n"
    path.write_bytes(text.encode() + b"\x1a\x04" + np.array(images, ">f4").tobytes())
    return path


def write_omicron(folder, scans):
    """`scans` has whole-numbered (x, y) images by names such as 4_1.Df. They are 9 by 8 angstrom, and Z is in pm."""

    def count(number):
        return struct.pack("<L", number)

    def text(string):
        return count(len(string)) + string.encode("utf-16-le")

    def block(tag, contents, timestamp=bytes(8)):
        return tag[::-1].encode() + count(len(contents)) + timestamp + contents

    def value(number):
        tag, code = {bool: (b"LOOB", "<L"), int: (b"GNOL", "<l"), float: (b"BUOD", "<d")}[type(number)]
        return tag + struct.pack(code, number)

    scanner = {"X_Retrace": True, "Y_Retrace": False, "Points": 72, "Lines": 40}
    scanner |= {"Width": 9e-10, "Height": 8e-10, "X_Offset": 0.0, "Y_Offset": 0.0}
    settings = b"".join(
        block("PMOD", bytes(4) + text("XYScanner") + text(key) + text("") + bytes(4) + value(number))
        for key, number in scanner.items()
    )
    names, transfers = bytes(12) + count(2), b""
    for key, (name, factor) in enumerate({"Z": 1e12, "Df": 1.0}.items()):
        names += bytes(4) + count(key) + bytes(8) + text(name) + text("")
        transfers += bytes(4) + count(key) + text("TFF_Linear1D") + text("") + count(2)
        transfers += text("Offset") + value(0.0) + text("Factor") + value(factor)
    settings += block("CCSY", bytes(4) + block("DICT", names + count(0), b"") + block("XFER", transfers, b""))
    for name, image in scans.items():
        trace = np.stack([image.T, 0 * image.T], 1).astype("<i4")  # each line forwards, then backwards
        contents = block("DESC", bytes(20) + 2 * count(trace.size), b"") + block("DATA", trace.tobytes(), b"")
        (folder / f"day--{name}_mtrx").write_bytes(b"ONTMATRX0101" + block("BKLT", bytes(4) + contents))
        settings += block("BREF", bytes(4) + text(f"day--{name}_mtrx"))
    (folder / "day_0001.mtrx").write_bytes(b"ONTMATRX0101" + settings)
    return folder
