"""A small run on real photos. The full figures come from benchmarks/paper.py."""

import os
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT

import pgmm

DATA = Path(os.environ.get("PGMM_CALTECH", ROOT.parent / "shared/data/caltech101"))


@pytest.mark.skipif(not DATA.is_dir(), reason="no Caltech-101 folder; set PGMM_CALTECH")
@pytest.mark.slow
def test_motorbikes_are_found_with_parts_spread_over_them():
    photos = DATA / "101_ObjectCategories"
    bikes = sorted(photos.glob("Motorbikes/*"))[::2]  # the odd numbers: training photos only
    others = [p for p in photos.glob("BACKGROUND_Google/*") if int(p.stem[-4:]) % 8 == 1]
    model = pgmm.GrammarModel(max_aspects=1).fit(bikes[::8])
    figures = pgmm.evaluate(model, bikes[3::8], others, DATA / "boxes.csv")
    assert figures["equal_error_accuracy"] >= 0.9 and figures["localisation"] >= 0.95
    assert figures["backgrounds_flagged"] <= 0.1
    spans = [
        np.ptp([part.x for part in found.parts]) / record.width
        for record in model.detect(bikes[3::8])
        for found in record.objects
    ]
    assert np.median(spans) > 0.5
    for record in model.detect(others, min_probability=0):
        discs = [(part.x, part.y, part.radius) for found in record.objects for part in found.parts]
        assert len(set(discs)) == len(discs)
