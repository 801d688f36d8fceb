"""What ``diagnose`` gives to ArviZ. These pass with ArviZ 0.23 and with 1.x."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from planted import KINDS, QUICK, as_pairs, plant
from problems import KITE, SKETCH, data_for, estimator, every_kind, every_model, fitted, own_program
from typer.testing import CliRunner

import pgmm
from pgmm import InputError
from pgmm.cli.main import app
from pgmm.diagnostics import align, review
from pgmm.diagnostics.arviz_data import arviz, as_inference_data, groups_of
from pgmm.inference import NUTS, Problem, Variational
from pgmm.models import Hierarchy, PairFactor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
az = arviz()
ROUGH = Variational(steps=60, draws=60)
FEW = Variational(steps=8, draws=4)


@cache
def diagnosed(kind):
    return pgmm.diagnose(fitted(kind), data_for(kind), inference=ROUGH)


def verdicts(result):
    return {finding.check: finding.sound for finding in review(result)}


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@every_model
def test_a_result_has_every_group_and_arviz_works_on_it(kind):
    result = diagnosed(kind)
    groups = groups_of(result)
    predictive = "observed_data", "prior_predictive", "posterior_predictive"
    assert {"posterior", "prior", "log_likelihood", *predictive} <= {*groups}
    assert {*fitted(kind).parameters_} <= {*groups["posterior"]}
    assert len({frozenset(groups[name]) for name in predictive}) == 1
    assert not any("_dim_" in dim for group in groups.values() for dim in group.dims)
    units = 30 if kind == "grammar" else 24 * 80
    assert groups["log_likelihood"]["log_likelihood"].shape == (1, 60, units)
    assert groups["log_likelihood"].attrs["unit"] == ("photo" if units == 30 else "observation")
    first = next(iter(fitted(kind).parameters_))
    assert len(az.summary(result, var_names=[first])) == fitted(kind).parameters_[first].numel()
    assert az.loo(result).se > 0


@every_model
def test_data_from_the_model_passes_the_predictive_checks(kind):
    found = verdicts(diagnosed(kind))
    own = ("parts_observed", "triplet_shape", "triplet_misfit", "features")
    checks = own if kind == "grammar" else ("row_items", "column_totals", "zero_share")
    if kind in ("aspect", "one-sided", "hierarchical"):  # these tables are sparser than the prior
        model = estimator(kind, smoothing=0.0).fit(data := dense(kind))
        found = verdicts(pgmm.diagnose(model, data, inference=ROUGH))
    assert [found[check] for check in checks] == [True] * len(checks)
    assert found.get("row_totals") is None


def dense(kind):
    chances = 0.7 * plant(kind, rows=24, columns=16).chances + 0.3 / 16
    return np.random.default_rng(0).multinomial(80, chances)


def test_data_that_the_model_cannot_give_fails_them():
    bursty = 6 * np.random.default_rng(0).multinomial(8, np.ones(16) / 16, 24)
    model = estimator("one-sided").fit(bursty)
    assert verdicts(pgmm.diagnose(model, inference=ROUGH))["zero_share"] is False
    photos = [*data_for("grammar"), *replace(SKETCH, clutter=25).sample(10)]
    fewer = Variational(steps=8, draws=60, groups=["clutter_rate"])
    assert verdicts(pgmm.diagnose(fitted("grammar"), photos, inference=fewer))["features"] is False


def point(result, draw=0):
    return {k: torch.tensor(v.values[0, draw]) for k, v in groups_of(result)["posterior"].items()}


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "hierarchical"])
def test_an_observations_log_likelihood_is_what_the_program_loses_without_it(kind):
    result, problem = diagnosed(kind), fitted(kind).problem()
    values, dyads = point(result), problem.dyads
    pointwise = result.log_likelihood["log_likelihood"].values[0, 0]
    pairs = torch.repeat_interleave(dyads.count.long())
    whole = problem.handler(problem.program)
    for observation in 0, 777, len(pairs) - 1:
        fewer = dyads.with_counts(
            dyads.count - (torch.arange(len(dyads.count)) == pairs[observation]) * 1
        )
        loss = Problem(whole, dyads).log_joint(values) - Problem(whole, fewer).log_joint(values)
        assert pointwise[observation] == pytest.approx(loss.item(), abs=1e-6)


@pytest.mark.parametrize("kind", ["aspect", "one-sided", "hierarchical", "grammar"])
def test_rows_and_photos_add_up_to_the_programs_log_likelihood(kind):
    model, unit = fitted(kind), "photo" if kind == "grammar" else "row"
    result = pgmm.diagnose(model, data_for(kind), inference=FEW, unit=unit)
    problem = model.problem(data_for(kind))
    values = {site: point(result)[site] for site in problem.start}
    prior = Problem(lambda: [family.sample() for family in problem.families]).log_joint(values)
    pointwise = result.log_likelihood["log_likelihood"].values[0, 0]
    assert pointwise.sum() == pytest.approx((problem.log_joint(values) - prior).item())
    assert len(pointwise) == len(data_for(kind))


@pytest.mark.parametrize("planted", [pytest.param("aspect", marks=pytest.mark.slow), "one-sided"])
def test_az_compare_picks_the_planted_model(planted):
    table = dense(planted)
    rivals = {kind: KINDS[kind](3, **QUICK) for kind in ("aspect", "one-sided", "two-sided")}
    rivals["too few"] = KINDS[planted](2, **QUICK)
    results = {k: pgmm.diagnose(model.fit(table), inference=ROUGH) for k, model in rivals.items()}
    assert az.compare(results).index[0] == planted == pgmm.compare(results).index[0]


def test_az_compare_picks_the_planted_grammar():
    photos = data_for("grammar")
    rival = pgmm.GrammarModel(start=pgmm.Sketch([KITE[:3]])).fit(photos)
    results = {"three": pgmm.diagnose(rival, photos, inference=ROUGH), "four": diagnosed("grammar")}
    assert pgmm.compare(results).index[0] == "four"


def test_results_that_differ_in_unit_data_or_background_are_not_compared():
    photos, model = data_for("grammar"), fitted("one-sided")
    own = estimator("grammar", background="self").fit(photos)
    for kind, other, cause in [
        ("one-sided", pgmm.diagnose(model, inference=FEW, unit="row"), "unit"),
        ("one-sided", diagnosed("grammar"), "unit"),
        ("one-sided", diagnosed("aspect"), "data"),
        ("grammar", pgmm.diagnose(fitted("grammar"), photos[::-1], inference=FEW), "data"),
        ("grammar", pgmm.diagnose(own, photos, inference=FEW), "background"),
    ]:
        with pytest.raises(InputError, match=f"differ in their {cause}"):
            pgmm.compare({"first": diagnosed(kind), "second": other})
    factor = estimator("grammar", factors={"bonus": PairFactor(lambda a, b: 0 * a.x + 1)})
    inflated = pgmm.diagnose(factor.fit(photos), photos, inference=ROUGH)
    with pytest.warns(pgmm.PgmmWarning, match="not normalised"):
        pgmm.compare({"plain": diagnosed("grammar"), "inflated": inflated})


def two_chains(result, change):
    """The draws as two chains, with the second one changed."""
    posterior = groups_of(result)["posterior"]
    first, second = (posterior.isel(draw=slice(k, None, 2)).drop_vars("draw") for k in (0, 1))
    changed = change(second).assign_coords(second.coords).assign_coords(chain=[1])
    return as_inference_data(
        {"posterior": xr.concat([first, changed], "chain").assign_coords(draw=range(30))}
    )


def largest_r_hat(result):
    return max(float(values.max()) for values in az.rhat(result).values())


@every_kind
def test_permuted_chains_agree_after_alignment_and_other_modes_do_not(kind):
    order = {"cluster": [1, 2, 0]}
    if kind == "two-sided":
        order["y_cluster"] = [2, 1, 0]
    if isinstance(program := fitted(kind).program_, Hierarchy):
        first, second = program.leaves_by_length[3]
        swap = [{first: second, second: first}.get(node, node) for node in range(5)]
        order = {"node": swap, "cluster": swap[:3], "cluster_3": [1, 0]}
    unchanged = two_chains(diagnosed(kind), lambda chain: chain)
    permuted = two_chains(diagnosed(kind), lambda chain: chain.isel(order))
    assert largest_r_hat(permuted) > 1.7 and largest_r_hat(align(permuted)) < 1.2
    xr.testing.assert_equal(*(groups_of(r)["posterior"] for r in (align(permuted), unchanged)))

    def another_mode(chain):  # two classes share the first class's items
        axis = "node" if kind == "hierarchical" else "cluster"
        return chain.isel({axis: [0, 0, *range(2, chain.sizes[axis])]})

    assert largest_r_hat(align(two_chains(diagnosed(kind), another_mode))) > 1.7


def test_labels_that_something_names_are_not_aligned():
    named = {"cluster_probability": dist.Dirichlet(torch.tensor([1.0, 5.0, 9.0]))}
    model = estimator("one-sided", priors=named).fit(data_for("one-sided"))
    held = replace(FEW, groups=["cluster_probability"])
    for result in (
        pgmm.diagnose(model, inference=FEW),
        pgmm.diagnose(fitted("one-sided"), inference=held),
    ):
        assert "exchangeable" not in result.posterior.attrs


def test_the_review_tells_mixed_chains_from_stuck_ones():
    result = pgmm.diagnose(fitted("one-sided"), inference=NUTS(draws=120, warmup=30))
    assert {*result.sample_stats.data_vars} == {"lp", "step_size", "n_steps", "diverging", "energy"}
    assert (
        result.sample_stats["energy"].values[:, 1:] > -result.sample_stats["lp"].values[:, :-1]
    ).all()
    assert [verdicts(result)[check] for check in ("r_hat", "ess", "divergences")] == [True] * 3
    groups = groups_of(result)
    groups["posterior"] = groups["posterior"] + 0.3 * groups["posterior"]["chain"]
    groups["sample_stats"]["diverging"][0, 0] = True
    del groups["log_likelihood"]
    found = verdicts(as_inference_data(groups))
    assert [found[check] for check in ("r_hat", "ess", "divergences")] == [False] * 3


@pytest.mark.parametrize("largest_double", [2**22, 0])
def test_units_that_the_draws_do_not_move_are_reliable(largest_double, monkeypatch):
    monkeypatch.setattr("pgmm.diagnostics.gathering.LARGE", largest_double)
    shares = Variational(steps=8, draws=100, groups=["cluster_probability"])
    assert verdicts(pgmm.diagnose(fitted("one-sided"), inference=shares))["loo"]


def test_a_users_own_program_is_diagnosed():
    result = pgmm.diagnose(Problem(own_program, torch.arange(12.0)), inference=ROUGH)
    expected = dist.Normal(point(result)["centre"], 2.0).log_prob(torch.arange(12.0))
    np.testing.assert_allclose(result.log_likelihood["log_likelihood"][0, 0], expected, 1e-5)
    assert result.prior["centre"].std() == pytest.approx(1, abs=0.3)


def test_what_cannot_be_had_is_left_out_and_said():
    model = estimator("one-sided").fit(data_for("one-sided") + 0.5)
    result = pgmm.diagnose(model, inference=FEW)
    assert "log_likelihood" not in groups_of(result)
    assert any("whole counts" in finding.text for finding in review(result))
    model = estimator("one-sided", priors={"cluster_probability": dist.LogNormal(-1.0, 1.0)})
    with pytest.warns(pgmm.PgmmWarning, match="no draws from the prior"):
        assert "prior" not in groups_of(pgmm.diagnose(model.fit([[1, 2]] * 4), inference=FEW))


def test_the_command_writes_the_users_labels_and_says_what_is_sound(tmp_path):
    pairs = as_pairs(dense("one-sided"), x="=d{:02}", y="wörd {:02}")
    pd.DataFrame(pairs, columns=["x", "y", "count"]).to_csv(
        table := tmp_path / "t.csv", index=False
    )
    model, output = tmp_path / "m", tmp_path / "p.nc"
    options = "--model", "one-sided", "-k", 3, "--beta", 1, "--smoothing", 0.1
    assert (
        "Inference:  map"
        in command("dyads", "fit", table, "-o", model, *options, "--inference", "map").stdout
    )
    said = command("diagnose", model, table, "-o", output, "--steps", 60, "--draws", 60)
    assert said.exit_code == 0 and "The ELBO has levelled off" in said.stdout
    read = az.from_netcdf(output)
    assert read.posterior["y_given_cluster"].sel(y="wörd 03").shape == (1, 60, 3)
    assert read.observed_data["row_totals"].sel(x="=d05") == 80
    assert all(
        finding.text.split(":")[0][:60] in " ".join(said.stdout.split()) for finding in review(read)
    )
    for wrong, cause in [
        (["--chains", 3], "does not apply"),
        (["--groups", "topics"], "choose from"),
        (["--draw", tmp_path], "no --draw"),
        (["-o", table], "also an input"),
    ]:
        refused = command("diagnose", model, table, "-o", output, *wrong)
        assert refused.exit_code == 2 and cause in refused.stderr


def test_the_command_samples_a_grammar_and_draws_each_photo(demo, tmp_path):
    photos = [*sorted(demo.folder.glob("train/*"))[:3], broken := tmp_path / "broken.jpg"]
    broken.write_text("no photo")
    options = "--method", "nuts", "--groups", "aspect_probability", "--draws", 4, "--warmup", 0
    said = command(
        "diagnose",
        demo.model,
        *photos,
        "-o",
        tmp_path / "p.nc",
        *options,
        "--draw",
        tmp_path,
        "--json",
    )
    assert {f["check"]: f["sound"] for f in json.loads(said.stdout)["findings"]}["ess"] is False
    assert len([*tmp_path.glob("*.posterior.jpg")]) == 3 and "broken.jpg" in said.stderr
    assert [*az.from_netcdf(tmp_path / "p.nc").observed_data["photo"].values] == [
        *map(str, photos[:3])
    ]


def test_a_request_too_large_for_nuts_is_refused_before_any_photo_is_read():
    def photos():
        raise AssertionError("they were read")
        yield

    with pytest.raises(InputError, match=r"--method svi.*--groups"):
        pgmm.diagnose(fitted("grammar"), photos(), inference=NUTS(max_parameters=5))


def test_arviz_is_imported_even_where_it_cannot_make_its_cache(tmp_path):
    (tmp_path / "file").touch()
    code = "import os; from pgmm.diagnostics.arviz_data import arviz; arviz()"
    code += "; print(os.environ['XDG_CACHE_HOME'])"
    environment = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path / "file"),
        "PGMM_CACHE": str(tmp_path),
    }
    said = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert said.stdout.strip() == str(tmp_path / "file"), said.stderr
