"""Classes that are copies of one another are named, and distinct ones are not."""

import json
import re
import warnings

import numpy as np
import pytest
from planted import KINDS, QUICK

import pgmm

BLOCKS = np.kron(np.eye(2), np.full((6, 5), 4))


def told(model, table):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(table)
    return [str(each.message) for each in caught if "copies" in str(each.message)]


@pytest.mark.parametrize("kind", KINDS)
def test_more_classes_than_blocks_are_copies_within_a_block(kind):
    [message] = told(model := KINDS[kind](5, **QUICK), BLOCKS)
    groups = [*map(json.loads, re.findall(r"\[.*?\]", message))]
    first, second = (
        model.predict_proba()[rows].sum(0) > 0.5 for rows in np.split(np.arange(12), 2)
    )
    assert groups and not any(first[group].any() and second[group].any() for group in groups)
    assert not told(KINDS[kind](2, **QUICK), BLOCKS)


def test_clusters_of_y_can_be_copies_too():
    [message] = told(pgmm.TwoSidedClustering(2, y_components=5, **QUICK), BLOCKS)
    assert "clusters of y" in message and "--ky" in message


def test_close_clusters_that_long_rows_tell_apart_are_no_copies():
    table = np.repeat([[50_000, 50_000], [52_000, 48_000]], 4, 0)
    assert not told(model := pgmm.OneSidedClustering(2, beta=1, smoothing=0.1), table)
    assert len({*model.predict()[:4]}) == 1 and model.predict()[0] != model.predict()[4]
