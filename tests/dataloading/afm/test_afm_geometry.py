import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from synthetic import PIXEL, render, write_stacks

from unraster.configs.afm.schema import AfmData, AugmentConfig
from unraster.dataloading.afm.augment import RANDOM_NUMBERS, AugmentDraws, add_noise, crop_randomly
from unraster.dataloading.afm.batch import GraphBatch
from unraster.dataloading.afm.bonds import find_bonds, hash_molecules
from unraster.dataloading.afm.dataset import LabelledFile
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.image_ops import normalise_slices

seeds = st.integers(0, 2**31)


def centre_of_mass(image):
    weights = image.clamp(min=0).double() ** 2
    cells = torch.stack(torch.meshgrid(*map(torch.arange, image.shape), indexing="ij"), -1)
    return (weights[..., None] * cells).sum((0, 1)) / weights.sum()


def blobs(places, shape):
    """One image with a channel for each node, so that each can be found again by itself."""
    image = torch.tensor(np.stack([render([[*place, 0, 0, 6]], shape)[..., -1] for place in places]))
    positions = torch.tensor([[*place, -0.25] for place in places], dtype=torch.float32)
    count = len(places)
    mask = torch.ones(1, count, dtype=torch.bool)
    return image[None], GraphBatch(
        positions[None], mask.long(), mask, torch.zeros(1, count, count, dtype=torch.bool), positions[None, :, :0]
    )


def draws(*seeds):
    rows = [torch.rand(1, RANDOM_NUMBERS, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
    return AugmentDraws.from_uniform(torch.cat(rows))


def handedness(graphs):
    a, b, c = graphs.positions[0, :, :2]
    return float(torch.linalg.det(torch.stack([b - a, c - a])).sign())


@given(seeds)
def test_pixels_to_world_and_back(seed):
    random = np.random.default_rng(seed)
    first, last = random.uniform(-50, 50, (2, 2))
    frame, pixels = Frame.from_window(first, last, (40, 25)), random.uniform(0, 25, (9, 2))
    assert frame.to_pixels(frame.to_world(pixels)) == pytest.approx(pixels)
    assert frame.to_world([[0, 0], [39, 24]]) == pytest.approx(np.array([first, last]))


@pytest.mark.parametrize(
    ("shape", "spacing", "origin"),
    [
        ((40, 32), (0.25, 0.25), (-3, 11)),
        ((80, 100), (0.125, 0.08), (-3, 11)),
        ((40, 32), (0.25, -0.25), (-3, 18.75)),
        ((33, 27), (0.3, 0.3), (-3, 11)),
    ],
)
def test_an_atom_is_on_its_pixels_whatever_the_scan_window(tmp_path, shape, spacing, origin):
    path = write_stacks(tmp_path / "a.h5", [np.array([[2.6, 13.9, 5.0, 0, 6]])], shape, spacing, origin)
    file = LabelledFile(path, AfmData(data_path=path), pixel_size=PIXEL)
    position = file.labels.read(np.array([0])).positions[0, 0]
    assert position.tolist() == pytest.approx([5.6, 2.9, 0], abs=1e-5)
    assert centre_of_mass(file.scans.read(np.array([0]))[0, -1]) * PIXEL == pytest.approx(position[:2], abs=0.02)


@given(seeds, st.sampled_from([(48, 48), (41, 56)]))
def test_augmentation_keeps_atoms_on_their_pixels(seed, shape):
    images, graphs = blobs(np.random.default_rng(seed).uniform(3, 7, (3, 2)), shape)
    views, moved = crop_randomly(images, graphs, PIXEL, draws(seed), AugmentConfig())
    assert moved.mask.all()
    assert moved.positions[..., 2].eq(-0.25).all()
    for view, position in zip(views[0], moved.positions[0], strict=True):
        assert centre_of_mass(view) * PIXEL == pytest.approx(position[:2], abs=0.02)


@pytest.mark.parametrize(("mirror", "hands"), [(True, {-1, 1}), (False, {1})])
def test_augmentation_mirrors_only_if_allowed_and_turns_by_any_angle(mirror, hands):
    images, graphs = blobs([(4, 4), (6, 4), (4, 5)], (40, 40))
    moved = [crop_randomly(images, graphs, PIXEL, draws(seed), AugmentConfig(mirror=mirror))[1] for seed in range(120)]
    assert set(map(handedness, moved)) == hands
    arms = torch.stack([each.positions[0, 1] - each.positions[0, 0] for each in moved])
    assert torch.histc(torch.atan2(arms[:, 1], arms[:, 0]), 12, -np.pi, np.pi).all()


def test_atoms_outside_the_view_are_no_targets():
    images, graphs = blobs([(3, 3), (12, 12), (21, 21)], (100, 100))
    seen = set()
    for seed in range(60):
        views, moved = crop_randomly(images, graphs, PIXEL, draws(seed), AugmentConfig())
        brightest, mask = views[0].amax((1, 2)), moved.mask[0]
        assert (brightest[mask] > 0.75).all()
        assert (brightest[~mask] < 0.95).all()
        seen |= set(mask.nonzero().flatten().tolist())
    assert seen == {0, 1, 2}


def test_a_sample_is_disturbed_by_its_own_numbers_alone_and_a_blanked_one_loses_its_atoms():
    image, graph = blobs([(4, 4)], (32, 32))
    images, graphs = image.repeat(200, 1, 1, 1), GraphBatch(*(torch.cat([part] * 200) for part in graph))
    random, config = draws(*range(200)), AugmentConfig(blank_share=0.25, noise=0.02)
    disturbed, left = add_noise(images, graphs, random, config)
    assert torch.equal(add_noise(image, graph, draws(7), config)[0], disturbed[7:8])
    kept = left.mask[:, 0]
    assert 30 < (~kept).sum() < 70
    assert 0.015 < (disturbed - images)[kept].std((2, 3)).max() < 0.022
    assert torch.equal(add_noise(5 * images, graphs, random, config)[0][~kept], disturbed[~kept])


def test_normalisation_ignores_units_offset_and_empty_surface():
    stack = torch.tensor(render([[4, 4, 0, 0, 6], [5.4, 4, 0, 0, 8]])).permute(2, 0, 1)[None]
    clean = normalise_slices(stack)
    assert 1 < clean.max() < 10
    gains = torch.tensor([1e-3, 1, 5, 80, 1e4, 2])[:, None, None]
    torch.testing.assert_close(normalise_slices((stack - 3) * gains), clean, atol=1e-3, rtol=0)
    wide = torch.nn.functional.pad(stack, (0, 64, 0, 64))
    torch.testing.assert_close(normalise_slices(wide)[..., :32, :32], clean)


def test_a_constant_slice_becomes_zero_and_the_input_is_left_alone():
    stack = torch.rand(1, 3, 20, 20)
    stack[0, 1] = 0.1
    before, result = stack.clone(), normalise_slices(stack)
    assert result.isfinite().all()
    assert not result[0, 1].any()
    assert torch.equal(stack, before)


def test_bonds_end_at_1_2_times_the_radii_and_skip_padding():
    positions = torch.tensor([[[0, 0, 0], [1.30, 0, 0], [0, -1.32, 0], [0, 0, 1.84], [0, 0, 0.0]]])
    radii = torch.tensor([[0.77, 0.32, 0.32, 0.77, 0]])  # C-H is bonded below 1.308, C-C below 1.848
    assert find_bonds(positions, radii)[0].nonzero().tolist() == [[0, 1], [0, 3], [1, 0], [3, 0]]


def test_molecule_hashes_ignore_atom_order_and_tell_isomers_apart():
    def chain(*numbers, order=(0, 1, 2, 3)):
        bonds = np.zeros((4, 4), bool)
        bonds[[0, 1, 1, 2], [1, 0, 2, 1]] = True
        return hash_molecules(np.array([*numbers, 0])[None, order], bonds[np.ix_(order, order)][None])

    assert chain(6, 6, 8) == chain(6, 6, 8, order=(3, 2, 0, 1))
    assert chain(6, 6, 8) != chain(6, 8, 6)
