import gc
from types import SimpleNamespace

import pyro
import pytest
import sklearn.base  # noqa: F401  xdist would import it for two workers' warnings at once, and fail
from hypothesis import settings
from typer.testing import CliRunner

import pgmm
from pgmm.cli.main import app
from pgmm.features import Dinov2, cached
from pgmm.features.extractors.dinov2_weights import checkpoint

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("page_checks")
gc.set_threshold(20_000, 20, 100)  # a full collection walks all of torch, and takes half a second


@pytest.fixture(autouse=True)
def seeded():
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        yield


@pytest.fixture(autouse=True, scope="session")
def private_feature_cache(tmp_path_factory):
    """Compiled kernels stay in the user's cache; features do not."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cached, "cache_folder", lambda: folder)
        yield folder


@pytest.fixture(scope="session")
def dinov2_weights():
    try:
        return checkpoint(Dinov2().weights)
    except pgmm.InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def demo(tmp_path_factory, private_feature_cache):
    """One run of ``pgmm demo``."""
    folder = tmp_path_factory.mktemp("demo")
    result = CliRunner().invoke(app, ["demo", "-o", str(folder)], catch_exceptions=False)
    return SimpleNamespace(folder=folder, model=folder / "model.pgmm", stdout=result.stdout)
