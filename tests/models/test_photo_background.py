"""Each photo has its own weights on the background's mixture."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import dirichlet_multinomial
from synthetic import GEOMETRIES, plain_background, planted, random_features

from pgmm.grammar.arrays import background_from
from pgmm.io.codec import flatten
from pgmm.models.grammar.background import MixtureOfGaussians
from pgmm.models.grammar.programs import draw_clutter
from pgmm.models.grammar.scenes import as_double


def background(alpha=None, components=8, gap=9.0):
    weight = as_double(np.arange(1, components + 1))
    mean, root = (
        gap * as_double(np.eye(8)[:components]),
        as_double([np.eye(8).tolist()] * components),
    )
    mixture = MixtureOfGaussians(
        weight / weight.sum(), mean, root, as_double([alpha] if alpha else [])
    )
    return replace(plain_background(8), appearance=mixture)


def drawn(density, count):
    grammar = planted([3], GEOMETRIES["upright"])[0].with_components(background=density)
    looks = draw_clutter(grammar, count)[1].numpy()
    return replace(random_features(np.random.default_rng(0), count, 8), descriptor=looks)


@pytest.mark.parametrize(("gap", "tolerance"), [(9.0, 1e-6), (2.0, 0.1)])
def test_a_features_density_is_that_given_the_others_of_its_photo(gap, tolerance):
    density = background(6.0, 3, gap)
    mixture, photos = density.appearance, [drawn(density, count) for count in (5, 1, 4)]

    def evidence(looks):
        """With every assignment to components, and the weights summed out."""
        normal = torch.distributions.Normal(mixture.mean[:, None], 1).log_prob(looks).sum(2).exp()
        total, prior = 0.0, (6 * mixture.weight).numpy()
        for picks in product(range(3), repeat=len(looks)):
            counts = np.bincount(picks, minlength=3) if picks else None
            orders = sum(sorted(p) == sorted(picks) for p in product(range(3), repeat=len(looks)))
            chance = dirichlet_multinomial.pmf(counts, prior, len(looks)) / orders if picks else 1
            total += chance * float(normal[[*picks], range(len(looks))].prod())
        return np.log(total)

    for found, photo in zip(density.encode(photos).appearance_background, photos, strict=True):
        looks = as_double(photo.descriptor)
        rest = (looks[torch.arange(len(looks)) != n] for n in range(len(looks)))
        expected = [evidence(looks) - evidence(own) for own in rest]
        assert found[: len(looks)].tolist() == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("alpha", [3.0, 40.0])
def test_the_planted_concentration_is_recovered(alpha):
    photos = [drawn(background(alpha), 300) for _ in range(40)]
    [found] = background().varying_like(photos).appearance.concentration
    assert alpha / 1.6 < found < alpha * 1.6


def test_photos_that_share_their_weights_get_a_high_concentration():
    photos = [drawn(background(), 300) for _ in range(40)]
    assert background().varying_like(photos).appearance.concentration > 1000


@pytest.mark.parametrize(("photos", "components"), [(39, 8), (80, 10)])
def test_only_a_large_folder_adds_components_of_its_own(photos, components):
    folder = [random_features(np.random.default_rng(n), 80, 8) for n in range(photos)]
    weight = background().blended(folder, 0).appearance.weight
    assert len(weight) == components and float(weight.sum()) == pytest.approx(1)


def test_it_is_stored_and_a_file_without_it_has_the_same_weights_in_every_photo():
    arrays = flatten("background", background(5.0))
    assert background_from(arrays).appearance.concentration.tolist() == [5]
    with pytest.raises(ValueError, match="do not fit"):
        background_from(arrays | {"background.appearance.concentration": np.array([-1.0])})
    del arrays["background.appearance.concentration"]
    old = background_from(arrays)
    scenes = old.encode([drawn(old, 9)])
    expected = old.appearance.distribution().log_prob(scenes.appearance)
    torch.testing.assert_close(scenes.appearance_background, expected)
