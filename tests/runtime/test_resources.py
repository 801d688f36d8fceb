"""Threads, streaming and resuming: none of them changes a result."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from learnt import fit, photos, records
from planted import KINDS, fitted_conditional
from synthetic import GEOMETRIES, random_grammar, random_scenes
from threadpoolctl import threadpool_limits
from torch.distributions import Distribution

import pgmm
from pgmm._runtime import elementwise, sparse
from pgmm._runtime.resources import Resources, in_force
from pgmm._runtime.threads import thread_map
from pgmm.features import extraction, photo_set
from pgmm.features.extraction import list_sources
from pgmm.grammar import keypoint_learning
from pgmm.inference import ChainDP
from pgmm.inference.dyadic import merging
from pgmm.inference.grammar import shards
from pgmm.inference.grammar.em import GrammarProblem
from pgmm.inference.grammar.pursuit.search import Search


@pytest.mark.parametrize("kind", KINDS)
def test_a_dyadic_fit_is_the_same_on_any_threads_and_in_any_shards(kind, monkeypatch):
    whole = fitted_conditional(kind)
    monkeypatch.setattr(sparse, "FEWEST_PAIRS", 100)
    for module in elementwise, merging:
        monkeypatch.setattr(module, "PIECE", 60)
    with pgmm.using(jobs=1):
        alone = fitted_conditional(kind)
    with pgmm.using(jobs=3):
        np.testing.assert_array_equal(fitted_conditional(kind), alone)
    np.testing.assert_allclose(alone, whole, rtol=1e-7)


@pytest.mark.parametrize(
    "counts", [[[0, 0], [9, 1], [0, 0]], [[0, 1]], [[1] * 50] + [[0] * 50] * 4]
)
def test_shards_cover_empty_and_very_long_rows(counts, monkeypatch):
    monkeypatch.setattr(sparse, "FEWEST_PAIRS", 1)
    table, values = torch.tensor(counts).double(), torch.rand(len(counts[0]), 147).double()
    torch.testing.assert_close(pgmm.models.Dyads.of(table.numpy()).times(values), table @ values)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"jobs": 0}, "jobs must be"),
        ({"device": "gpu"}, "'cpu', 'cuda' or"),
        ({"device": "cuda:99"}, "cannot be used.*device cpu"),
        ({"scheduler": 5}, "Dask Client or an address"),
    ],
)
def test_resources_that_are_not_there_are_named(arguments, cause):
    with pytest.raises(pgmm.InputError, match=cause), pgmm.using(**arguments):
        pass


def test_threads_run_only_a_little_ahead_and_pass_errors_on():
    taken = []
    with pgmm.using(jobs=2):
        results = thread_map(lambda n: 1 // (n - 20), (taken.append(n) or n for n in range(99)))
        assert next(results) == -1 and len(taken) < 12
        with pytest.raises(ZeroDivisionError):
            list(results)


@pytest.mark.parametrize(
    "appearance", [pgmm.models.GaussianAppearance, pgmm.models.StudentTAppearance]
)
def test_shards_that_are_read_again_add_up_to_the_whole_e_step(appearance, monkeypatch):
    monkeypatch.setattr(shards, "KEPT", 1)
    grammar, start = random_grammar([4, 3], GEOMETRIES["upright"], appearance=appearance())
    scenes, reads = random_scenes(grammar, [12, 9, 14, 3, 11]), []
    readers = [lambda n=n: reads.append(n) or scenes[n : n + 2] for n in (0, 2, 4)]
    sharded = shards.ShardedProblem(grammar, readers, 5, start, ChainDP())
    whole = GrammarProblem(grammar, scenes, start, ChainDP())
    for parameters in start, grammar.maximise(whole.e_step(start).statistics):
        step, true = (p.e_step(parameters) for p in (sharded, whole))
        assert step.objective == pytest.approx(true.objective)
        torch.testing.assert_close(*(grammar.maximise(s.statistics) for s in (step, true)))
    assert reads == [0, 2, 4, 2, 4]


@pytest.mark.parametrize("mirrors", [False, True])
@pytest.mark.parametrize("pose", GEOMETRIES)
def test_sparse_shards_begin_at_the_whole_e_step_and_never_exceed_it(pose, mirrors, monkeypatch):
    monkeypatch.setattr(shards, "KEPT_SPARSE", 1)
    grammar, start = random_grammar([4, 3], GEOMETRIES[pose])
    grammar, dp = replace(grammar, mirrors=mirrors), ChainDP(tolerance=1e-6, beam=50.0)
    scenes, reads = random_scenes(grammar, [42, 9, 40, 3, 1]), []
    readers = [lambda n=n: reads.append(n) or scenes[n : n + 2] for n in (0, 2, 4)]
    whole = GrammarProblem(grammar, scenes, start, dp)
    sharded, taken_over = (shards.ShardedProblem(grammar, readers, 5, start, dp) for _ in range(2))
    sharded.e_step(start)
    step, true = sharded.e_step({k: v.clone() for k, v in start.items()}), whole.e_step(start)
    assert reads == [0, 2, 4, 2, 4]
    assert step.objective == pytest.approx(true.objective, abs=1e-3)
    torch.testing.assert_close(step.statistics, true.statistics, atol=1e-2, rtol=1e-3)
    later = grammar.maximise(true.statistics)
    objective = sharded.e_step(later).objective
    assert true.objective < objective <= whole.e_step(later).objective + 1e-6
    assert taken_over.e_step(later).objective == objective


@pytest.mark.parametrize("seed", range(5))
def test_listed_features_score_as_they_did_among_all(seed):
    grammar, start = random_grammar([4, 3], GEOMETRIES["upright"])
    scenes, random = random_scenes(grammar, [30, 2, 14, 3]), torch.Generator().manual_seed(seed)
    candidates = torch.rand(4, 7, 30, generator=random).argsort()[..., :4]
    kept = torch.rand(candidates.shape, generator=random) < seed / 4
    kept &= candidates < scenes.count[:, None, None]
    padded = scenes.widened(), candidates.masked_fill(~kept, scenes.width)
    listed = scenes.listing(candidates, kept)
    used = (len(own[mask].unique()) for own, mask in zip(candidates, kept, strict=True))
    assert listed[0].width == 1 + max(1, *used)
    step, true = (
        GrammarProblem(grammar, own, start, ChainDP(candidates=frozen)).e_step(start)
        for own, frozen in (listed, padded)
    )
    assert step.objective == pytest.approx(true.objective)
    torch.testing.assert_close(step.statistics, true.statistics)


def test_beyond_a_sample_features_stay_on_disk_and_all_are_fitted(demo, monkeypatch):
    for module in photo_set, keypoint_learning:
        monkeypatch.setattr(module, "HELD", 12)
    files, extractor = (
        sorted(demo.folder.glob("train/*"))[:30],
        pgmm.features.KadirBradySift(oriented=True),
    )
    held = [
        isinstance(s.image, pgmm.features.Features)
        for s in photo_set.PhotoSet.of(list_sources(files), extractor).sources
    ]
    assert held == [True] * 12 + [False] * 18
    pursuit = pgmm.inference.Pursuit(max_nodes=5)
    model = pgmm.GrammarModel(pose="any", max_aspects=1, pursuit=pursuit).fit(files)
    summary = model.summary()
    assert summary["photos"] == 30 and max(step["photos"] for step in summary["history"]) == 12
    assert summary["no_object_share"] == pytest.approx(8 / 32, abs=0.08)


@pytest.mark.parametrize("steps", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_an_interrupted_search_goes_on_from_its_last_structure(steps, tmp_path, monkeypatch):
    monkeypatch.setattr(keypoint_learning, "cache_folder", lambda: tmp_path)
    trials, extend = [], Search._extend
    monkeypatch.setattr(Search, "_extend", lambda *given: trials.append(1) or extend(*given))
    expected, needed = fit(), len(trials)

    def interrupt(stage, done, total):
        if stage == "Growing the model" and done > steps:
            raise KeyboardInterrupt

    model = pgmm.GrammarModel(**expected.get_params(deep=False))
    trials.clear()
    with pytest.raises(KeyboardInterrupt):
        model.fit(photos("upright", 60, 0.7, 2), progress=interrupt)
    assert trials and [*tmp_path.glob("searches/**/*.val")]
    resumed, tests = fit(), photos("upright", 10, 1, 3)
    assert len(trials) <= needed + 1  # only the extension that was cut short is made twice
    assert not [*tmp_path.glob("searches/**/*.val")]
    assert resumed.summary() == expected.summary()
    assert records(resumed, tests) == records(expected, tests)


def test_the_users_own_settings_hold_inside_a_loop_and_after_it(demo, monkeypatch):
    def settings():
        return torch.get_num_threads(), cv2.getNumThreads(), Distribution._validate_args

    monkeypatch.setattr(Distribution, "_validate_args", False)
    model, files = pgmm.load(demo.model), sorted(demo.folder.glob("test/*"))[:9]
    with threadpool_limits(2):
        before = settings()
        for results in model.iter_detect(files), pgmm.features.extract(files, model.features):
            assert {settings() for _ in results} == {before}
        assert fitted_conditional("aspect").any() and settings() == before
    with torch.inference_mode(), pgmm.using(jobs=2):
        quick = pgmm.load(demo.model).score(files)
    assert quick == pytest.approx(model.score(files))


def test_a_clusters_extraction_holds_only_the_files_that_are_under_way(tmp_path, monkeypatch):
    def nowhere(_, __, work):
        failed = extraction._Attempt(extraction.Extracted("a.jpg", None))
        return ([failed] * len(run) for run in work)

    monkeypatch.setattr("pgmm._runtime.cluster.cluster_map", nowhere)
    (tmp_path / "a.jpg").write_bytes(bytes(10**5))
    tracemalloc.start()
    with in_force(Resources(client=True)):
        results = list(
            pgmm.features.extract([tmp_path / "a.jpg"] * 500, pgmm.features.KadirBradySift())
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(results) == 500 and peak < 50 * 10**5
