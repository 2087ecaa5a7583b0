"""A file that declares more than the limits is refused, before memory is taken for it."""

import io
import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from shapes import TEE, save

from unraster.graphs.formats import common


def hdf5(shape):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, np.uint8, chunks=(1, 1, 16, 16, 6))

    return write


def npz(path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (100_000, 100_000, 10)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.npy", header.getvalue())


def png(path):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 900_000, 900_000, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0"),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.h5", hdf5((10**11, 1, 32, 32, 6))), ("a.h5", hdf5((1, 1, 10**5, 10**5, 6))), ("a.npz", npz), ("a.png", png)],
)
def test_huge_stacks(cli, trained, tmp_path, name, write):
    write(tmp_path / name)
    message = cli("predict", trained, tmp_path / name, "--pixel-size", 0.25, "--out", tmp_path / "a.json", status=2).err
    assert f"{name} declares" in message


def test_a_huge_mask(cli, tmp_path):
    png(tmp_path / "a.png")
    assert "a.png declares" in cli("convert", tmp_path / "a.png", "--out", tmp_path / "a.json", status=2).err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"nodes": ' + "[" * 100_000, "nested"),
        ("a.json", '{"nodes": ' + "1" * 5000 + "}", "not JSON that can be read"),
        ("a.jsonl", "[" * 100_000, "nested"),
        ("a.csv", 'ImageId,WKT_Pix\na,"' + "GEOMETRYCOLLECTION (" * 5000 + "POINT (1 1)" + ")" * 5000 + '"', "line 2"),
        ("a.vtk", "# vtk DataFile Version 3.0\na\nASCII\nDATASET POLYDATA\nPOINTS 9000000000 float\n", "limit"),
    ],
    ids=lambda value: value[:12],
)
def test_deep_or_huge_graph_files(cli, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    error = cli("convert", tmp_path / name, "--out", tmp_path / "out.json", status=2).err
    assert (name in error, message in error) == (True, True)


@pytest.mark.parametrize("suffix", [".json", ".geojson", ".csv", ".swc", ".vtp", ".p"])
def test_too_many_nodes(cli, tmp_path, monkeypatch, suffix):
    path = save(tmp_path / f"a{suffix}", TEE)
    monkeypatch.setattr(common, "MAX_NODES", 3)
    assert "over 3 nodes" in cli("convert", path, "--out", tmp_path / "out.json", status=2).err
