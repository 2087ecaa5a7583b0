"""Draws the README's picture with the demo's model: `python docs/make_picture.py demo/afm-1/runs/afm_0`."""

import sys
from pathlib import Path

import h5py
from matplotlib.figure import Figure

from unraster.dataloading.afm.dataset import DEMO_DATA
from unraster.inference.evaluation import evaluate
from unraster.tasks.afm.plot import Overlay, draw_overlay
from unraster.tasks.load import load_model

SAMPLE, SLICES = 10, (0, 5, 9)

with h5py.File(DEMO_DATA / "unseen.h5") as file:
    stack = file["x"][SAMPLE, 0]
shown = evaluate(load_model(Path(sys.argv[1])), DEMO_DATA / "unseen.h5", examples=True).examples.first[SAMPLE].picture

figure = Figure(figsize=(12, 3.3), dpi=90)
*panels, last = (figure.add_axes((0.004 + n / 4, 0.01, 0.242, 0.88)) for n in range(4))
for axes, height in zip(panels, SLICES, strict=True):
    axes.imshow(stack[..., height].T, cmap="gray", origin="lower", interpolation="bicubic")
    axes.set(xticks=[], yticks=[], title=f"height {height + 1} of {stack.shape[-1]}")
draw_overlay(Overlay(shown.stack, shown.frame, shown.graph), last)
last.set_title("predicted molecule")
figure.savefig(Path(__file__).parent / "images" / "stack_to_molecule.png")
