"""The four dyadic estimators, on planted tables."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from paths import DATA
from planted import KINDS, QUICK, as_pairs, plant
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import pgmm
from pgmm import InputError, PgmmWarning
from pgmm.features import Table
from pgmm.models import DyadFactor, XFactor, YFactor

every_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def fitted(kind, ensemble=1):
    sizes = {"y_components": 4} if kind == "two-sided" else {}
    return KINDS[kind](3, ensemble=ensemble, **sizes, **QUICK).fit(as_pairs(plant(kind).train))


def labelled(counts, x="d{:02}"):
    rows, columns = map(range, counts.shape)
    return Table(counts, [*map(x.format, rows)], [*map("w{:02}".format, columns)])


@every_kind
def test_auto_finds_the_planted_classes_and_predicts_nearly_as_well_as_the_truth(kind):
    data = plant(kind, rows=90, length=100)
    model = KINDS[kind](restarts=1, tolerance=1e-4).fit(data.train)
    assert model.summary()["sizes"] == ([3, 4] if kind == "two-sided" else [3])
    assert {1, 2, 3, 4} <= set(model.curve_["classes"]) and model.converged_
    assert adjusted_rand_score(data.truth, model.labels_) > 0.8
    ideal = (data.test * np.log(data.chances + 1e-300)).sum() / data.test.sum()
    assert ideal - 0.04 < model.score(data.test) < ideal + 0.005


def test_auto_finds_one_class_where_there_is_no_structure():
    assert pgmm.OneSidedClustering(restarts=1).fit(plant(classes=1).train).n_components_ == 1


@pytest.mark.parametrize("shape", [(300, 100, 3), (9, 400, 500)], ids=["short rows", "long rows"])
def test_inner_nodes_do_not_stand_in_for_leaves(shape):
    rows, columns, length = shape
    truth = np.arange(rows) % 3
    chances = (np.arange(columns) % 3 == truth[:, None]) / 1
    counts = np.random.default_rng(0).multinomial(length, chances / chances.sum(1, keepdims=True))
    found = pgmm.HierarchicalClustering(3, **QUICK | {"smoothing": 0.03}).fit_predict(counts)
    assert adjusted_rand_score(truth, found) == 1


def test_a_large_class_does_not_take_the_aspects_of_small_ones():
    random, truth = np.random.default_rng(0), np.repeat(range(4), [150, 30, 10, 5])
    counts = random.multinomial(60, random.dirichlet(np.full(80, 0.1), 4)[truth])
    assert adjusted_rand_score(truth, pgmm.AspectModel(4).fit_predict(counts)) > 0.95


def test_light_fractional_rows_do_not_collapse():
    data = plant(rows=120, columns=100, length=100)
    weights = TfidfTransformer().fit_transform(data.train)
    assert pgmm.OneSidedClustering(restarts=1).fit(weights).n_components_ == 3
    with pytest.warns(PgmmWarning) as caught:
        pgmm.OneSidedClustering(3, **QUICK).fit(data.train / 100)
    assert any("not shares" in str(each.message) for each in caught)


def test_tuning_beats_plain_em_where_that_overfits():
    data = plant("aspect", classes=4, rows=100, columns=200, length=25)
    tuned = pgmm.AspectModel(16, restarts=1, tolerance=1e-4).fit(data.train)
    plain = pgmm.AspectModel(16, **QUICK | {"beta": 1, "smoothing": 1e-3}).fit(data.train)
    assert tuned.settings_["beta"] < 0.9
    assert tuned.perplexity(data.test) < 0.7 * plain.perplexity(data.test)


@pytest.mark.parametrize("kind", ["one-sided", "two-sided"])
def test_faint_structure_is_found_rather_than_tempered_away(kind):
    random = np.random.default_rng(0)
    truth = np.arange(200) % 2
    chances = 1 + 0.2 * np.outer(2 * truth - 1, np.arange(150) % 3 - 1)
    counts = random.multinomial(100, chances / chances.sum(1, keepdims=True))
    assert adjusted_rand_score(truth, KINDS[kind](2, restarts=1).fit_predict(counts)) > 0.5


@every_kind
@pytest.mark.parametrize("ensemble", [1, 2])
def test_the_probabilities_sum_to_one_and_agree_with_each_other(kind, ensemble):
    model, data = fitted(kind, ensemble), plant(kind)
    table = model.conditional()
    np.testing.assert_allclose(table.sum(axis=1), 1)
    np.testing.assert_allclose(model.joint().sum(axis=1), 1 / 60)
    np.testing.assert_allclose(model.predict_proba().sum(1), 1)
    pairs = [pair for pair in as_pairs(data.test) if pair[1] in table]
    x, y, counts = zip(*pairs, strict=True)
    expected = [table.at[pair[:2]] for pair in pairs]
    np.testing.assert_allclose(model.conditional(pairs), expected)
    np.testing.assert_allclose(model.joint(x, y) * 60, expected)
    assert model.conditional(x[0], y[0]) == pytest.approx(expected[0])
    assert model.score(pairs) == pytest.approx(np.average(np.log(expected), weights=counts))
    assert np.diff(model.trace_).min() > -1e-6


def test_an_ensemble_is_the_mean_of_different_fits():
    model = pgmm.AspectModel(6, ensemble=3, **QUICK).fit(plant("aspect").train)
    members = [torch.matmul(*mixture).numpy() for mixture in model._fitted.rows.mixtures]
    assert len(members) == 3 and not np.allclose(members[0], members[1], atol=1e-4)
    np.testing.assert_allclose(model.conditional(), np.mean(members, 0))


@every_kind
def test_a_uniform_models_perplexity_is_the_vocabulary_size(kind):
    model = KINDS[kind](1, **QUICK).fit(np.full((5, 7), 3))
    assert model.perplexity(np.arange(35).reshape(5, 7)) == pytest.approx(7)


def test_every_form_of_a_table_gives_the_same_fit():
    counts = plant(rows=12, columns=8).train + 1
    pairs = as_pairs(counts)
    frame = pd.DataFrame(pairs, columns=["x", "y", "count"])
    forms = [
        sparse.coo_matrix(counts),
        counts.tolist(),
        pairs[::-1],
        [pair[:2] for pair in pairs for _ in range(pair[2])],
        np.array(pairs),
        frame[["count", "y", "x"]],
        frame.set_axis(["who", "what", "times"], axis=1),
        frame.set_index(["x", "y"])["count"],
        frame.groupby(["x", "y"]).sum(),
        frame.to_records(index=False),
        frame.to_dict("records"),
        {pair[:2]: pair[2] for pair in pairs},
        pd.DataFrame(counts).astype(pd.SparseDtype(float)),
        pd.DataFrame(as_pairs(counts, "{}", "{}"), columns=["user", "item", "count"])
        .astype(int)
        .assign(a=1, b=2, c=3, d=4)
        .rename_axis("line"),
        frame.pivot(index="x", columns="y", values="count"),
        pd.DataFrame(as_pairs(counts, "{}", "{}"), columns=["userId", "itemId", "n"]).astype(int),
    ]
    expected = pgmm.AspectModel(2, **QUICK).fit(counts).conditional().to_numpy()
    for form in forms:
        model = pgmm.AspectModel(2, **QUICK).fit(form)
        np.testing.assert_allclose(model.conditional(), expected)
    assert model.x_labels_.tolist() == [*range(12)]
    assert model.conditional("3", 2.0) == expected[3, 2]


@every_kind
def test_new_rows_are_folded_in_each_on_its_own(kind):
    model, data = fitted(kind), plant(kind)
    counts = data.test * data.train.any(0)
    new = model.assign(labelled(counts, "new{:02}"))
    assert (new["cluster"] == model.labels_).mean() > 0.85 and new["x"][0] == "new00"
    together = model.transform(labelled(counts))
    np.testing.assert_allclose(model.transform(labelled(counts[7:9])), together[7:9], atol=1e-9)
    np.testing.assert_allclose(
        model.transform(labelled(data.train)), model.predict_proba(), atol=0.02
    )


@every_kind
def test_a_new_row_is_not_scored_on_what_it_was_folded_in_with(kind):
    model = fitted(kind)
    singles = [(f"new{n}", y) for n, y in enumerate(model.y_labels_)]
    with pytest.warns(PgmmWarning, match="unseen y"):
        blind = model.conditional(Table([[1]], ["new"], ["never"]))
    assert model.score(singles) == pytest.approx(np.log(blind.to_numpy()).mean())


def test_unseen_labels_follow_the_policy_and_are_counted():
    model = fitted("one-sided")
    y = model.y_labels_[0]
    pairs = [("d00", y, 2), ("new", y, 3), ("d00", "never", 5)]
    figures = model.evaluate(pairs)
    assert [figures[k] for k in ("observations", "unseen", "unseen_x", "unseen_y")] == [5, 8, 3, 5]
    with pytest.warns(PgmmWarning) as caught:
        known, of_new, of_never = model.conditional(pairs)
    assert len(caught) == 2 and of_never == 0 and known == model.conditional().at["d00", y]
    assert of_new == pytest.approx(model.joint()[y].sum())
    with pytest.raises(InputError, match="exchanged"):
        model.evaluate([(y, "d00")])


@every_kind
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_empty_rows_and_columns_stay_aligned_and_finite(kind, smoothing):
    data = plant(kind, length=200)
    counts = np.insert(np.insert(data.train, 2, 0, 0), 5, 0, 1)
    model = KINDS[kind](3, **QUICK | {"smoothing": smoothing}).fit(counts)
    table = model.conditional().to_numpy()
    assert table.shape == counts.shape and (table > 0).all() and table[:, 5].max() < 1e-3
    assert adjusted_rand_score(data.truth, np.delete(model.predict(counts), 2)) > 0.8
    assert np.isfinite(model.transform(np.zeros((2, counts.shape[1])))).all()
    assert np.isfinite(model.perplexity(counts + 1)) and 5 not in set(model.top(100)["y"])


@every_kind
@pytest.mark.parametrize("counts", [[[3]], [[1, 0], [0, 1]], [[1e12, 1], [2, 1e12]], np.eye(9) / 7])
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_tiny_huge_and_fractional_tables_fit_with_the_defaults(kind, counts):
    model = KINDS[kind](restarts=1, max_steps=30).fit(counts)
    np.testing.assert_allclose(model.conditional().sum(axis=1), 1)
    json.dumps(model.summary(), allow_nan=False)


@every_kind
def test_a_users_factor_changes_the_fit_and_is_needed_to_load_it(kind, tmp_path):
    data = plant(kind)
    for wanted in 0, 2:
        members = np.flatnonzero(data.truth == 1)[:8]
        factors = {
            "pin": XFactor(
                lambda x, k, m=members, w=wanted: torch.where(x.isin(m) & (k != w), -torch.inf, 0)
            )
        }
        model = KINDS[kind](3, factors=factors, **QUICK).fit(data.train)
        assert (model.labels_[data.truth == 1] == wanted).mean() > 0.8
    others = data.train[data.truth == 0]  # some lie where the pinned rows did
    renamed = Table(others, range(100, 100 + len(others)))
    assert members.min() < len(others)
    np.testing.assert_allclose(model.transform(others), model.transform(renamed))
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="pin"):
        pgmm.load(tmp_path / "m")
    again = pgmm.load(tmp_path / "m", factors=factors)
    np.testing.assert_array_equal(again.transform(data.test), model.transform(data.test))


def test_a_factor_that_cannot_work_is_refused():
    counts = plant().train
    with pytest.raises(InputError, match="takes XFactor"):
        pgmm.OneSidedClustering(2, factors={"f": DyadFactor(print)}).fit(counts)
    with pytest.raises(InputError, match="leave every x and y a class"):
        pgmm.AspectModel(2, factors={"f": YFactor(lambda y, k: -torch.inf)}).fit(counts)


@every_kind
def test_listings(kind):
    model, data = fitted(kind), plant(kind)
    seen = {pair[:2] for pair in as_pairs(data.train)}
    table, suggested = model.conditional(), model.recommend(3)
    for x, rows in suggested.groupby("x"):
        best = table.loc[x, [y for y in table if (x, y) not in seen]].nlargest(3)
        np.testing.assert_allclose(rows["probability"], best)
        assert rows["rank"].tolist() == [1, 2, 3][: len(best)]
    assert len(model.recommend(999)) == table.size - len(seen)
    top = model.top(2)
    assert len(top) == 2 * (5 if kind == "hierarchical" else 3)
    assert top["share"].sum() == pytest.approx(2)
    if kind == "two-sided":
        assert adjusted_rand_score(np.arange(40) % 4, model.assign(side="y")["cluster"]) > 0.9
    else:
        assert {f"w{y:02}" for y in data.items.argmax(1)} <= set(top["y"])
    drawn = model.sample(10**7).pivot(index="x", columns="y", values="count").fillna(0)
    assert drawn.to_numpy().sum() == 10**7
    assert (drawn / 10**7 - model.joint()).abs().sum().sum() < 0.05
    pd.testing.assert_frame_equal(model.sample(50), model.sample(50))


def test_pandas_output_has_a_row_for_each_x():
    pairs = pd.DataFrame(as_pairs(plant().train), columns=["x", "y", "count"])
    model = pgmm.OneSidedClustering(3, **QUICK).set_output(transform="pandas")
    assert model.fit_transform(pairs).index.equals(model.x_labels_)


def test_a_pipeline_and_clone():
    texts = ["wing lift drag wing", "lift drag drag", "cell gene gene", "gene cell cell cell"] * 3
    pipeline = clone(make_pipeline(CountVectorizer(), pgmm.OneSidedClustering(2, **QUICK)))
    first, second = pipeline.fit(texts).predict(["drag on a wing", "a gene"])
    assert first != second and pipeline.predict(texts[:1]) == first
    assert len(pipeline.get_feature_names_out()) == 2
    with pytest.raises(NotFittedError):
        clone(pipeline[-1]).predict()


@pytest.mark.parametrize("folds", [2, 3])  # two folds have as many rows as training does
@pytest.mark.filterwarnings("ignore:these rows are as many")
def test_grid_search_prefers_the_planted_number(folds):
    search = GridSearchCV(pgmm.AspectModel(**QUICK), {"n_components": [1, 3]}, cv=folds)
    assert search.fit(sparse.csr_array(plant("aspect").train)).best_params_ == {"n_components": 3}


def test_a_fit_is_repeatable_and_leaves_global_state_alone():
    counts, state = plant("aspect").train, torch.get_rng_state()
    first, again, other = (pgmm.AspectModel(5, seed=s, **QUICK).fit(counts) for s in (1, 1, 2))
    first.sample(9)
    np.testing.assert_array_equal(first.components_, again.components_)
    assert not np.allclose(first.components_, other.components_)
    assert torch.equal(state, torch.get_rng_state()) and not pyro.get_param_store().keys()


@every_kind
def test_the_trace_ends_at_the_programs_own_log_joint(kind):
    model = fitted(kind)
    program = pyro.poutine.condition(model.handler_(model.program_), model.parameters_)
    joint = pyro.poutine.trace(program).get_trace(model.dyads_).log_prob_sum()
    assert joint == pytest.approx(model.trace_[-1], abs=0.1)


def test_running_out_of_steps_and_collapse_are_reported():
    with pytest.warns(ConvergenceWarning, match="in 2 steps"):
        model = pgmm.AspectModel(5, **QUICK, max_steps=2).fit(plant("aspect").train)
    assert not model.converged_ and model.n_iter_ == 2
    with pytest.warns(PgmmWarning, match="alike"):
        pgmm.TwoSidedClustering(3, **QUICK | {"beta": 1e-3}).fit(plant("two-sided").train)


@pytest.mark.parametrize(
    ("arguments", "data", "cause"),
    [
        ({}, [[1, -2]], "Negative"),
        ({}, sparse.csr_array([[1, np.nan]]), "NaN"),
        ({}, np.zeros((2, 2)), "no count above 0"),
        ({}, [], "no pairs"),
        ({}, [("a", None)], "has no y"),
        ({}, [("a", "b", "many")], "must be numbers"),
        ({}, ["some text", "more text"], "expected a sparse matrix"),
        ({}, np.ones(3), "2D"),
        ({}, pd.DataFrame({"p": [1, 2], "q": [3, 4]}), "could be pairs or a matrix"),
        ({}, pd.DataFrame(1, range(3), ["shop_id", "sku", "p", "q"]), "could be pairs or a matrix"),
        ({}, pd.DataFrame({"name": ["a"], "p": 1, "q": 2, "r": 3}), "looks like a matrix"),
        ({"n_components": 3}, np.eye(2), "at most 2"),
        ({"n_components": 2.5}, np.eye(9), "whole number"),
        ({"beta": 1.5}, np.eye(2), "beta must"),
        ({"smoothing": -1}, np.eye(2), "smoothing must"),
        ({"ensemble": 0}, np.eye(2), "ensemble must"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, data, cause):
    with pytest.raises(InputError, match=cause):
        pgmm.OneSidedClustering(**arguments).fit(data)


@every_kind
def test_a_saved_or_pickled_model_gives_the_same_results(kind, tmp_path):
    model, new = fitted(kind, 2), labelled(plant(kind).train[:4], "new{}")
    model.save(tmp_path / "m")
    for copy in pgmm.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert copy.summary() == model.summary() and copy.get_params() == model.get_params()
        pd.testing.assert_frame_equal(copy.conditional(), model.conditional())
        pd.testing.assert_frame_equal(copy.conditional(new), model.conditional(new))


@pytest.mark.parametrize(
    ("header", "arrays"),
    [
        ({"model": "os.system"}, {}),
        ({"x_labels": ["a"]}, {}),
        ({"settings": {}}, {}),
        ({"members": []}, {}),
        ({"members": [{"program": {"parents": [1, 0]}}]}, {}),
        ({}, {"0.parameters.y_given_node": np.ones((2, 2))}),
        ({}, {"0.parameters.cluster_probability": np.array([np.nan, 1, 1])}),
        ({}, {"pairs.x": np.array([-1])}),
    ],
)
def test_an_altered_file_is_refused(tmp_path, header, arrays):
    with safe_open(DATA / "hierarchical-format-1.pgmm", "np") as file:
        stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = {"pgmm": json.dumps(json.loads(file.metadata()["pgmm"]) | header)}
    save_file(stored | arrays, tmp_path / "m", metadata)
    with pytest.raises(InputError, match="damaged"):
        pgmm.load(tmp_path / "m")


SPARSE = "the check takes whatever has predict_proba for a classifier, and reads tags that it lacks"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@every_kind
def test_scikit_learns_own_checks_pass(kind):
    declared = {f"check_estimator_sparse_{form}": SPARSE for form in ("array", "matrix")}
    model = KINDS[kind](2, **QUICK, max_steps=20)
    results = check_estimator(model, expected_failed_checks=declared, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 35
