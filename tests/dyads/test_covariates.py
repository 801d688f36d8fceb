"""Covariates that shape each row's prior, from Python and from a file's columns."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import pgmm
from pgmm.cli.main import app
from pgmm.diagnostics import review
from pgmm.inference import Gibbs

QUICK = {"beta": 1, "smoothing": 0.1, "x_smoothing": 2, "restarts": 2, "tolerance": 1e-4}


@cache
def shoppers(seed=0, rows=300, length=4):
    """The town favours one of two aspects, and age the third. Each shopper buys little."""
    random = np.random.default_rng(seed)
    town, age = random.choice(["=north", "süd"], rows), random.normal(40, 10, rows).round()
    odds = np.exp([2.5 * (town == "süd"), 2.5 * (town != "süd"), 1 + (age - 40) / 7]).T
    blend = np.array([random.dirichlet(8 * own / own.sum()) for own in odds])
    chances = blend @ np.kron(np.eye(3), np.ones(6) / 6)
    people = pd.DataFrame({"town": town, "age": age}, [f"u{seed}-{n:03}" for n in range(rows)])

    def bought():
        counts = pd.DataFrame(random.multinomial(length, chances), people.index)
        pairs = counts.stack().rename_axis(["user", "item"]).reset_index(name="count")
        return pairs[pairs["count"] > 0].join(people, "user")

    return bought(), bought(), people


@cache
def fitted():
    return pgmm.AspectModel(3, covariates=["town", "age"], **QUICK).fit(shoppers()[0])


def test_they_predict_better_and_their_effects_are_recovered():
    train, test, _ = shoppers()
    plain = pgmm.AspectModel(3).fit(train[["user", "item", "count"]])
    model = pgmm.AspectModel(3, covariates=["town", "age"]).fit(train)
    assert model.perplexity(test) < 0.97 * plain.perplexity(test)
    order = model.components_.reshape(3, 3, 6).sum(2).argmax(0)
    effects = model.covariate_effects_[order]
    assert effects.index.tolist() == ["town==north", "town=süd", "age"]
    assert effects.to_numpy().argmax(1).tolist() == [1, 0, 2]
    assert not hasattr(plain, "covariate_effects_")


def test_a_frame_by_x_gives_the_same_fit_as_columns():
    train, _, people = shoppers()
    model = pgmm.AspectModel(3, covariates=people[::-1], **QUICK)
    model.fit(train[["user", "item", "count"]])
    np.testing.assert_allclose(model.conditional(), fitted().conditional())


def test_new_rows_get_their_own_prior_also_from_a_file(tmp_path):
    fitted().save(tmp_path / "m")
    model = pgmm.load(tmp_path / "m")
    new = pd.DataFrame({"user": [*"ab"], "item": 13, "town": ["=north", "süd"], "age": 30})
    north, south = model.transform(new) @ model.components_
    assert north[6:12].sum() > 0.5 < south[:6].sum()
    np.testing.assert_allclose(model.transform(new), fitted().transform(new))
    with pytest.warns(pgmm.PgmmWarning, match="2 x have no town, age"):
        np.testing.assert_allclose(*model.transform(new[["user", "item"]]))
    assert len(model.partial_fit(shoppers(1)[0]).labels_) == 600
    assert model.perplexity(shoppers(1)[1]) < 1.03 * fitted().perplexity(shoppers()[1])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_posterior_estimates_the_priors_strength():
    train = shoppers(length=30)[0]
    model = pgmm.AspectModel(3, covariates=["town", "age"], beta=1, restarts=1).fit(train)
    assert 3 * model.problem().concentrations["x_smoothing"] == pytest.approx(8, rel=0.4)
    result = pgmm.diagnose(model, inference=Gibbs(draws=20, thinning=2, warmup=20))
    assert {each.check: each.sound for each in review(result)}["association"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(age=np.arange(len(t))), "several values of 'age'"),
        (lambda t: t.assign(age=7), "'age' does not vary"),
        (lambda t: t.assign(age=t["user"]), "300 values that are not numbers"),
        (
            lambda t: t.assign(age=t["age"].astype(object).mask(t["user"] == "u0-005", "old")),
            "'old' for the x 'u0-005'",
        ),
        (lambda t: t.drop(columns="age"), "no column 'age'"),
        (lambda t: np.eye(3), "no further columns"),
    ],
)
def test_a_column_that_cannot_serve_is_named(change, message):
    with pytest.raises(pgmm.InputError, match=message):
        pgmm.AspectModel(3, covariates=["town", "age"]).fit(change(shoppers()[0]))


def test_a_decimal_comma_is_read_and_possible_thousands_are_refused():
    train = shoppers()[0]
    text = train.assign(age=(train["age"] + 0.5).astype(str).str.replace(".", ","))
    model = pgmm.AspectModel(3, covariates=["town", "age"], **QUICK)
    np.testing.assert_allclose(
        model.fit(text).program_.features, fitted().program_.features, atol=1e-9
    )
    with pytest.raises(pgmm.InputError, match=r"'1\.200' for the x"):
        model.fit(text.assign(age=text["age"].mask(text["user"] == "u0-005", "1.200")))


def test_blanks_are_the_average_and_give_way_to_a_value():
    train = shoppers()[0]
    once = train.assign(
        age=train["age"].mask(train["user"].duplicated() | (train["user"] == "u0-000"))
    )
    features = pgmm.AspectModel(3, covariates=["town", "age"], **QUICK).fit(once).program_.features
    assert features[0, -1] == 0
    np.testing.assert_allclose(features[1:], fitted().program_.features[1:], atol=0.02)


def test_the_commands_read_the_columns(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, ["dyads", *map(str, arguments)], catch_exceptions=False)

    table, model = tmp_path / "t.csv", tmp_path / "m"
    shoppers()[0].to_csv(table, index=False, sep=";")
    options = "-k", 3, "--beta", 1, "--smoothing", 0.5, "--covariates", "Town, age"
    said = run("fit", table, "-o", model, *options)
    assert "Covariates: Town, age" in said.stdout and "unused" not in said.stderr
    table.write_text("user,item,age,town\na,13,20,süd\nb,13,20,=north\n")
    said = run("assign", model, table)
    assert len({line.split(",")[1] for line in said.stdout.splitlines()[1:]}) == 2
    assert run("fit", table, "-o", model, "--model", "one-sided", *options).exit_code == 2
