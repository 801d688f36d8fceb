"""A shape looks the same dark on light as light on dark, unless the appearance is signed."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import pgmm
from pgmm.features import KadirBradySift
from pgmm.features.extractors.descriptor import DIMENSIONS, describe
from pgmm.features.pca import Basis
from pgmm.models import GaussianAppearance

OPPOSITE = KadirBradySift().opposite(DIMENSIONS)


def both_ways(seed):
    """The descriptors of some discs in a picture, and in its negative."""
    rng = np.random.default_rng(seed)
    grey = (128 + 400 * gaussian_filter(rng.normal(size=(160, 160)), 3)).clip(0, 255)
    discs = rng.uniform(40, 120, (60, 2)), rng.uniform(12, 36, 60), rng.uniform(-3, 3, 60)
    return [describe(each, *discs) for each in (grey.astype(np.uint8), ~grey.astype(np.uint8))]


@pytest.mark.parametrize("seed", range(3))
def test_a_negative_has_the_same_appearance_only_if_contrasts_are_pooled(seed):
    plain, negative = both_ways(seed)
    np.testing.assert_allclose(plain[:, OPPOSITE], negative.astype(float), atol=3)
    pooled, signed = Basis.fit(plain, 10, OPPOSITE), Basis.fit(plain, 10)
    assert abs(pooled.project(plain) - pooled.project(negative)).mean() < 0.02
    assert abs(signed.project(plain) - signed.project(negative)).mean() > 0.5


def test_a_restored_descriptor_projects_to_where_it_came_from():
    basis = Basis.fit(both_ways(0)[0], 10, OPPOSITE)
    looks = np.random.default_rng(0).normal(0, 5, (20, 10))
    np.testing.assert_allclose(basis.project(basis.restore(looks)), looks, atol=1e-4)


@pytest.mark.parametrize("signed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_saved_model_keeps_its_treatment_of_contrast(signed, demo, tmp_path):
    path = demo.model
    if signed:
        looks, pursuit = GaussianAppearance(signed=True), pgmm.inference.Pursuit(max_nodes=4)
        model = pgmm.GrammarModel(appearance=looks, pursuit=pursuit, max_aspects=1)
        model.fit(sorted(demo.folder.glob("train/*"))[:12]).save(path := tmp_path / "signed.pgmm")
    basis = pgmm.load(path).grammar_.components.background.basis
    assert (abs(np.subtract(*map(basis.project, both_ways(0)))).mean() > 0.2) == signed
