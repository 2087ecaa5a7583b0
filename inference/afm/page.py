"""The HTML page of `identify`: the scan, and each candidate's fit and residual, under a height slider."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image
from rdkit import Chem
from rdkit.Chem.Draw import rdMolDraw2D

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.fit.ranking import RankedFit, Ranking
from unraster.dataloading.afm.fit.target import Target

_MAX_PICTURED = 50  # candidates; the others have only their row of numbers
_DRAWING_SIZE = (300, 220)  # pixels


def render_page(
    source: str, conclusion: str, notes: Sequence[str], ranking: Ranking | None, labels: Sequence[str]
) -> str:
    """Return a page that needs no other file. `labels` name the fits of `ranking`, which is None for a blank scan."""
    values: dict[str, Any] = {}
    if ranking:
        target = ranking.target
        values = {
            "tie_margin": ranking.tie_margin,
            "width": target.size[0],
            "height": target.size[1],
            "slices": list(zip(target.slice_numbers.tolist(), target.heights.tolist(), strict=True)),
            "reference": target.reference,
            "raw": [_to_picture(image, image.min(), image.max()) for image in target.images],
            "scan": [_to_picture(image, image.min(), image.max()) for image in target.contrast],
            "rows": [
                {"label": label, "entry": entry, "is_tied": ranking.is_tied(entry)}
                | (_draw_fit(entry, target) if rank < _MAX_PICTURED else {})
                for rank, (label, entry) in enumerate(zip(labels, ranking.fits, strict=True))
            ],
        }
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(source=source, conclusion=conclusion, notes=notes, **values)


def _draw_fit(entry: RankedFit, target: Target) -> dict[str, Any]:
    """The fit has the scan's grey levels, and all residuals of a slice have one scale, so that they can be compared."""
    geometry = entry.fit.geometry
    simulated = target.match_contrast(entry.fit.images)
    pairs = list(zip(target.contrast, simulated, strict=True))
    places = entry.fit.on_image - target.origin + target.pixel_size / 2
    places[:, 1] = target.size[1] - places[:, 1]  # y points down in SVG
    places = places.round(2)
    return {
        "drawing": _draw_structure(entry.molecule.smiles),
        "fits": [_to_picture(fit, scan.min(), scan.max()) for scan, fit in pairs],
        "residuals": [_to_picture(scan - fit, -np.ptp(scan) / 3, np.ptp(scan) / 3, "RdBu_r") for scan, fit in pairs],
        "bonds": places[geometry.bonds].reshape(-1, 4).tolist(),
        "atoms": [
            (SYMBOLS[number], *place)
            for number, place in zip(geometry.numbers.tolist(), places.tolist(), strict=True)
            if number not in (1, 6)
        ],
    }


def _draw_structure(smiles: str) -> str:
    molecule = Chem.MolFromSmiles(smiles) if smiles else None
    if molecule is None:
        return ""
    drawer = rdMolDraw2D.MolDraw2DSVG(*_DRAWING_SIZE)
    rdMolDraw2D.PrepareAndDrawMolecule(drawer, molecule)
    drawer.FinishDrawing()
    return "data:image/svg+xml;base64," + base64.b64encode(drawer.GetDrawingText().encode()).decode()


def _to_picture(image: NDArray[np.floating], low: float, high: float, colours: str = "gray") -> str:
    """Return an (x, y) image as the URL of a PNG in which y points up."""
    pixels = colormaps[colours]((image.T[::-1] - low) / max(high - low, 1e-20), bytes=True)
    png = io.BytesIO()
    Image.fromarray(pixels[..., :3]).save(png, "png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
