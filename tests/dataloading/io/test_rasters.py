import pickle
import subprocess
import sys

import numpy as np
import pytest
from shapes import TEE, apls_score, convert_and_read, draw_mask

from unraster.dataloading.io import rasters
from unraster.dataloading.io.folders import find_layout
from unraster.dataloading.io.rasters import IMAGE_FORMATS, open_raster
from unraster.errors import InputError

TOY_FORMAT = """
import numpy as np

from unraster.dataloading.io.rasters import IMAGE_FORMATS, WholeFileRaster


@IMAGE_FORMATS.register(".toy")
@IMAGE_FORMATS.register(".toy.z")
class ToyRaster(WholeFileRaster):
    def read_array(self):
        return np.load(self.path)
"""


@pytest.fixture
def toy_format(tmp_path_factory, monkeypatch):
    """The package with one more file in it, and its registry as it is before the first look-up."""
    IMAGE_FORMATS.names()
    folder = tmp_path_factory.mktemp("formats")
    (folder / "toy.py").write_text(TOY_FORMAT)
    monkeypatch.setattr(rasters, "__path__", [*rasters.__path__, str(folder)])
    monkeypatch.setattr(IMAGE_FORMATS, "_entries", dict(IMAGE_FORMATS._entries))
    monkeypatch.setattr(IMAGE_FORMATS, "_package", rasters.__name__)
    yield
    sys.modules.pop(f"{rasters.__name__}.toy", None)


def write_toy(path, values):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        np.save(file, values)
    return path


@pytest.mark.usefixtures("toy_format")
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 6, 4, 5)])
def test_a_new_format_gives_windows_bands_and_nodata_in_any_process(tmp_path, shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    values[2, ..., 1, 1] = np.nan
    raster = pickle.loads(pickle.dumps(open_raster(write_toy(tmp_path / "a.toy", values), bands=[3, 1])))
    assert (raster.size.tolist(), raster.channels, raster.dtype) == (list(shape[:0:-1]), 2, np.float32)
    pixels, valid = raster.read(np.ones(raster.axes, int), raster.size)
    expected = values[[2, 0], *[slice(1, None)] * raster.axes]
    np.testing.assert_array_equal(pixels, expected)
    np.testing.assert_array_equal(valid, np.isfinite(expected[0]))


@pytest.mark.usefixtures("toy_format")
def test_a_new_format_is_found_in_folders_and_read_as_a_mask(cli, tmp_path):
    mask = draw_mask(TEE, (70, 100))[None]
    image, labels = write_toy(tmp_path / "images/a.TOY.Z", mask), write_toy(tmp_path / "masks/a.toy", mask)
    assert find_layout(tmp_path).samples == [("a", (image,), labels)]
    assert apls_score(convert_and_read(cli, labels.parent, tmp_path / "a.json"), TEE) > 0.97


@pytest.mark.usefixtures("toy_format")
def test_messages_offer_a_new_format_and_name_its_bad_files(tmp_path):
    for name in ("a.unknown", "cut.toy"):
        (tmp_path / name).write_text("cut")
    with pytest.raises(InputError, match=r"Save it as one of .*\.toy"):
        open_raster(tmp_path / "a.unknown")
    with pytest.raises(InputError, match=r"cut\.toy cannot be read"):
        open_raster(tmp_path / "cut.toy")
    with pytest.raises(InputError, match=r"flat\.toy .* not of \(channels"):
        open_raster(write_toy(tmp_path / "flat.toy", np.zeros((4, 5))))


def test_listing_the_formats_imports_no_decoder():
    code = (
        "import sys; from unraster.dataloading.io.rasters import SUFFIXES; assert '.nii.gz' in SUFFIXES; "
        "assert sys.modules.keys().isdisjoint(['rasterio', 'nibabel', 'tifffile', 'zarr'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
