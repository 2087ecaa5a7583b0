"""What a real microscope does to a stack: noise, drift, a tilted background, streaks, spikes and gaps."""

import torch
from torch import Tensor

from unraster.configs.afm.schema import AugmentConfig
from unraster.dataloading.afm.augment import noise_stretches
from unraster.dataloading.afm.image_ops import normalise_slices

_CUTOUT_TRIES, _CUTOUT_AREAS = 5, (0.2, 3.5)  # for each slice; square angstroms


def worn(images: Tensor, pixel_size: float, random: Tensor, config: AugmentConfig) -> Tensor:
    """Of normalised images (B, C, X, Y). `random` is (B,) in [0, 1), and decides everything."""
    if not (config.grain or config.drift or config.tilt or config.cutouts):
        return images
    _, slices, rows, columns = images.shape
    sizes = {
        "sample": (8,),
        "slice": (slices, 6),
        "cutout": (slices, _CUTOUT_TRIES, 6),
        "line": (slices, max(rows, columns)),
    }
    sizes["pixel"] = (slices, rows, columns)
    drawn = noise_stretches(random, sum(counts := [torch.Size(each).numel() for each in sizes.values()]))
    normal = {name: each.unflatten(1, sizes[name]) for name, each in zip(sizes, drawn.split(counts, 1), strict=True)}
    shares = torch.special.ndtr(normal["sample"])[..., None, None, None].unbind(1)
    each_slice = normal["slice"][..., None, None]

    images = _drifted(images, normal["slice"][..., 3:5], shares[6].flatten(), config.drift / pixel_size)
    images = images * (0.1 * each_slice[:, :, 0] * shares[0] + 0.4 * (shares[1] - 0.5)).exp()
    along_x, along_y = (torch.linspace(-1, 1, size, device=images.device) for size in (rows, columns))
    # Far slices have less contrast, so whatever does not depend on the height shows more in them.
    farness = torch.linspace(1, 0, slices, device=images.device)[:, None, None]
    weakness = 1 + (2.5 * farness - 0.8) * (2 * shares[2] - 1).clamp(min=0)
    slope = each_slice[:, :1, 1] * along_x[:, None] + each_slice[:, :1, 2] * along_y
    images = images + config.tilt * shares[3] ** 3 * weakness * slope
    lines, streaks = normal["line"], 2 * shares[4] - 1  # along one axis or the other
    grain = normal["pixel"] + 12 * (normal["pixel"] > 3.6) * (streaks.abs() < 0.1)
    grain += 0.5 * streaks**4 * torch.where(streaks > 0, lines[..., :rows, None], lines[..., None, :columns])
    images = images.addcmul_(grain, config.grain * shares[5] ** 2 * weakness)
    images = _cut(
        images, torch.special.ndtr(normal["cutout"]), config.cutouts * (shares[7].flatten() > 0.3), pixel_size
    )
    # A scan is normalised after all this has happened to it, and may be as tight as this view or far wider.
    return torch.where(each_slice[:, :1, 5] > 0, normalise_slices(images), images)


def _drifted(images: Tensor, steps: Tensor, severity: Tensor, most_pixels: float) -> Tensor:
    """The nearest slice stays put, and each farther one moves against its neighbour by whole pixels."""
    steps = (steps + 0.5 * steps[:, -1:]) * (0.55 * most_pixels * (severity - 0.2).clamp(min=0)[:, None, None])
    shifts = (steps.flip(1).cumsum(1) - steps[:, -1:]).flip(1).clamp(-most_pixels, most_pixels).round().long()
    rows, columns = (
        (torch.arange(size, device=images.device) + shifts[..., axis, None]).clamp(0, size - 1)
        for axis, size in enumerate(images.shape[2:])
    )
    places = rows[..., None] * images.shape[3] + columns[:, :, None]
    return images.flatten(2).gather(2, places.flatten(2)).view_as(images)


def _cut(images: Tensor, random: Tensor, chance: Tensor, pixel_size: float) -> Tensor:
    least, most = _CUTOUT_AREAS
    side = (least * (most / least) ** random[..., 1]).sqrt() / pixel_size * (random[..., 0] < chance[:, None, None])
    stretch, inside = 10 ** (random[..., 2] - 0.5), []
    for axis, length in enumerate((side * stretch, side / stretch)):
        size = images.shape[2 + axis]
        inside.append(
            (torch.arange(size, device=images.device) - size * random[..., 3 + axis, None]).abs()
            < length[..., None] / 2
        )
    covered = inside[0].mT.float() @ inside[1].float() > 0
    return torch.where(covered, images.mean((2, 3), keepdim=True) * random[..., :1, 5:], images)
