import json

import ase.io
import numpy as np
import pytest
from PIL import Image
from rdkit import Chem
from scipy import ndimage

import unraster
from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.random_scans import Scanner

TRUTH, ISOMER, SMALLER = "C1=CC(Br)=CC=C1Br", "Brc1cccc(Br)c1", "Brc1ccccc1"
MARKUP = "<img src=x onerror=alert(1)>&{{7*7}}"


@pytest.fixture(scope="module")
def stack():
    """(x, y, heights) at 0.25 angstrom a pixel, with noise and drift, by a stiffer tip than the fit starts from."""
    random = np.random.default_rng(0)
    scanner = Scanner(SimulationConfig(stiffness=0.6, z_step=0.3), 56, 0.25, 3)
    images = scanner.scan(build_conformers(TRUTH)[0], random).stack
    drifted = [ndimage.shift(image, 3 * (2 - number), mode="nearest") for number, image in enumerate(images)]
    return np.stack(drifted, -1) + random.normal(0, 0.02 * np.ptp(images[1]), (56, 56, 3))


@pytest.fixture
def scan(stack, tmp_path):
    np.savez(tmp_path / "scan.npz", data=stack, lengthX=14, lengthY=14)
    return tmp_path / "scan.npz"


def candidates(folder, *lines):
    (folder / "candidates.smi").write_text("\n".join(lines))
    return "--candidates", folder / "candidates.smi"


@pytest.mark.slow
def test_the_truth_wins_a_bad_line_is_named_and_the_page_shows_the_fits(cli, opened, scan, tmp_path):
    flags = candidates(tmp_path, ISOMER, "C(C", f"{TRUTH} {MARKUP}", SMALLER, "Brc1ccc(Br)cc1")
    printed = cli("identify", scan, *flags, "--json", "--out", tmp_path / "fits", "--workers", 2)
    scores = json.loads(printed.out)
    assert scores.keys() == {TRUTH, ISOMER, SMALLER, "Brc1ccc(Br)cc1"}
    assert scores[TRUTH] == scores["Brc1ccc(Br)cc1"] > 0.97 > max(scores[ISOMER], scores[SMALLER])
    assert "line 2: 'C(C' is not a valid SMILES" in printed.err
    assert f"{MARKUP} fits best" in printed.err

    best, *others = list(Chem.SDMolSupplier(str(tmp_path / "fits" / "fits.sdf")))
    assert (Chem.MolToSmiles(best), len(others)) == ("Brc1ccc(Br)cc1", 2)
    assert ase.io.read(tmp_path / "fits" / "fits.xyz", 0).info["score"] == scores[TRUTH]
    page = opened(tmp_path / "fits", "identify.html")
    assert MARKUP in page.locator("h2").first.inner_text()
    for number in "02":
        page.locator("#height").fill(number)
        shown = page.locator("image:visible").evaluate_all("images => images.map(image => image.dataset.slice)")
        assert shown == [number] * (1 + 3 * 3)
    assert "--overwrite" in cli("identify", scan, *flags, "--out", tmp_path / "fits", status=2).err


def test_one_image_settles_the_skeleton(stack):
    result = unraster.identify(stack[..., 2], [ISOMER, TRUTH], pixel_size=0.26, workers=1)
    assert result.best.label == TRUTH
    assert [candidate.tied for candidate in result.candidates] == [False, False]
    assert result.best.graph.labels.tolist().count("Br") == 2


def test_what_a_scan_cannot_tell_apart_is_a_tie_without_a_winner(stack):
    result = unraster.identify(stack[..., 2], [TRUTH, "[81Br]c1ccc(Br)cc1"], pixel_size=0.25, workers=1)
    assert result.best is None
    assert all(candidate.tied for candidate in result.candidates)
    assert "These 2 are tied" in str(result)


def test_a_scan_that_no_candidate_explains_names_no_winner(stack):
    result = unraster.identify(stack, ["N#N", "c1ccc2ccccc2c1"], pixel_size=0.25, z_step=0.3, workers=1)
    assert result.best is None
    assert result.conclusion.startswith("No candidate explains")


def test_a_blank_scan_says_so(cli, tmp_path):
    np.save(tmp_path / "blank.npy", np.random.default_rng(0).normal(size=(64, 64, 3)))
    words = ["identify", tmp_path / "blank.npy", *candidates(tmp_path, TRUTH), "--pixel-size", 0.2]
    printed = cli(*words, "--json", "--out", tmp_path / "fits")
    assert (json.loads(printed.out), "nothing but noise" in printed.err) == ({}, True)
    assert "nothing but noise" in (tmp_path / "fits" / "identify.html").read_text()


def test_bad_input_is_refused_with_its_cure(cli, scan, stack, stacks, tmp_path):
    np.save(tmp_path / "bare.npy", stack)
    good = candidates(tmp_path, TRUTH)
    assert "Give --pixel-size" in cli("identify", tmp_path / "bare.npy", *good, status=2).err
    assert "Give --index, 0 to 23" in cli("identify", stacks, *good, status=2).err
    assert "separate scans" in cli("identify", scan, stacks, *good, status=2).err
    assert "line 1" in cli("identify", scan, *candidates(tmp_path, "C(C"), status=2).err
    assert "Put the SMILES first" in cli("identify", scan, *candidates(tmp_path, f"BCB {ISOMER}"), status=2).err
    assert "is no file" in cli("identify", scan, "--candidates", ISOMER, status=2).err
    with pytest.raises(unraster.InputError, match="tip= is 'Ar'"):
        unraster.identify(scan, [TRUTH], tip="Ar")


def test_a_prediction_is_fitted_beside_the_scan(cli, tmp_path):
    cli("simulate", candidates(tmp_path, "c1ccccc1")[1], "--out", tmp_path / "a.h5", "--size", 48)
    cli("predict", "afm-co", tmp_path / "a.h5", "--out", tmp_path / "both.png", "--simulate")
    picture = np.asarray(Image.open(tmp_path / "both.png").convert("L"), float)
    measured, fitted = np.split(picture[:, picture.shape[0] :], 2)
    assert np.corrcoef(measured.ravel(), fitted.ravel())[0, 1] > 0.9
