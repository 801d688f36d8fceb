"""The process that fills the features' cache while the learner is imported."""

import json
import os
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
from skimage import data

from pgmm._runtime.cache import cache_folder
from pgmm.features import KadirBradySift
from pgmm.features.cached import CachedFeatures


@pytest.mark.parametrize("oriented", [False, True])
def test_it_caches_the_learners_features_and_passes_over_a_broken_file(
    oriented, tmp_path, private_feature_cache
):
    broken, photo = tmp_path / "a.jpg", tmp_path / "ö b.png"
    broken.write_bytes(b"no photo")
    pixels = data.astronaut()[: 200 + oriented, :211]
    photo.write_bytes(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from the working folder')")
    entry = CachedFeatures(photo.read_bytes(), extractor := KadirBradySift(oriented=oriented))
    order = {"photos": [str(broken), str(photo)], "oriented": oriented, "jobs": 1}
    command = [sys.executable, "-P", "-m", "pgmm.cli.reading_ahead"]
    place = {"cwd": tmp_path, "env": os.environ | {"PGMM_CACHE": str(private_feature_cache)}}
    if not (kernels := private_feature_cache / "kernels").exists():
        kernels.symlink_to(cache_folder() / "kernels")
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **place) as helper:
        print(json.dumps(order), file=helper.stdin, flush=True)
        for _ in range(1200):
            if entry.read() is not None or helper.poll() is not None:
                break
            time.sleep(0.05)
    assert helper.returncode == 0
    np.testing.assert_array_equal(entry.read().descriptor, extractor(pixels).descriptor)
