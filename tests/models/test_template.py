"""A template's poses, against numpy's least squares."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from synthetic import ring

from pgmm.models.grammar.scenes import Scenes, as_double


@given(seed=st.integers(0, 99), missing=st.sets(st.integers(0, 5), max_size=3))
def test_a_pose_is_the_likeliest_similarity_under_the_nodes_own_spreads(seed, missing):
    rng = np.random.default_rng(seed)
    template, spread = ring(rng, 6, 0.1), rng.uniform(0.02, 0.5, 6)
    template.position_spread[:] = as_double(spread)
    seen, zeros = rng.normal(size=6) + 1j * rng.normal(size=6), torch.zeros(1, 6)
    matched = torch.tensor([[-1 if node in missing else node for node in range(6)]])
    found = template.poses(Scenes.of_layouts(torch.tensor(seen)[None], zeros, zeros), matched, True)

    kept = matched[0].numpy() >= 0
    design = np.column_stack([np.ones(6), template.position.numpy()]) / spread[:, None]
    expected = np.linalg.lstsq(design[kept], (seen / spread)[kept], rcond=None)[0]
    assert [complex(each) for each in found] == pytest.approx(expected)
