"""A basket on each line, and recommendations for new ones."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import run_command
from planted import QUICK

import pgmm

MEALS = [["green tea", "=cake", "jam", "007"], ["rice", "soy", "fish", "leek"]]
BASKETS = [
    np.random.default_rng(n).permutation(MEALS[n % 2])[: 1 + n % 3].tolist() for n in range(90)
]


def counts_of(data):
    table = pgmm.AspectModel(1, baskets=True, beta=1, smoothing=1).fit(data).dyads_.table()
    return pd.DataFrame(table.counts.toarray(), table.x_labels, table.y_labels)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "|"])
def test_each_separator_gives_the_same_table_and_an_empty_line_keeps_its_place(
    separator, padded, tmp_path
):
    baskets = [*BASKETS[:5], [], *BASKETS[5:]]
    lines = [separator.join(own + [""] * (3 - len(own)) * padded) for own in baskets]
    (path := tmp_path / "b.txt").write_bytes("\r\n".join([*lines, ""]).encode())
    with pytest.warns(pgmm.PgmmWarning, match="1 baskets are empty, such as 6"):
        read, listed = counts_of(path), counts_of(baskets)
    assert read.equals(listed) and [sorted(row[row > 0].index) for _, row in read.iterrows()] == [
        *map(sorted, baskets)
    ]


def test_spaces_separate_where_nothing_else_does_and_a_numbered_header_is_told(tmp_path):
    (path := tmp_path / "b.dat").write_text("1 2  3\n2\n")
    assert counts_of(path).to_numpy().tolist() == [[1, 1, 1], [0, 1, 0]]
    path.write_text("Item(s),Item 1,Item 2\na,b\n")
    with pytest.warns(pgmm.PgmmWarning, match="taken for a header"):
        assert counts_of(path).columns.tolist() == ["a", "b"]
    with pytest.raises(pgmm.InputError, match="a list of items"):
        counts_of(["a b"])


def test_a_new_basket_gets_the_rest_of_its_meal_without_a_refit(tmp_path):
    (path := tmp_path / "b.csv").write_text("".join(",".join(own) + "\n" for own in BASKETS))
    run_command("dyads", "fit", path, "--baskets", "-k", 2, "-o", model := tmp_path / "m")
    path.write_text("green tea\nunheard of\nsoy\n")
    said = run_command("dyads", "recommend", model, path, "-n", 3)
    listed = pd.read_csv(io.StringIO(said.stdout), dtype=str).groupby("x")["y"].agg(set)
    assert listed[["1", "3"]].tolist() == [{"'=cake", "jam", "007"}, {"rice", "fish", "leek"}]
    assert len(listed["2"]) == 3 and "unseen y" in said.stderr
    path.write_text("ann,soy,rice\n")
    assert "\nann," in run_command("dyads", "recommend", model, path, "--x", 1).stdout


def test_a_recommendations_probability_is_the_models_own():
    model = pgmm.AspectModel(2, baskets=True, **QUICK).fit(BASKETS)
    listed = model.recommend(3)
    np.testing.assert_allclose(listed["probability"], model.conditional(listed["x"], listed["y"]))
    table = (np.random.default_rng(0).random((12, 9)) < 0.4) * 1.0
    listed = (model := pgmm.AspectModel(2, **QUICK).fit(table)).recommend(3)
    assert not table[listed["x"], listed["y"]].any()
    new = model.recommend(3, X=pgmm.features.Table(table[:1], ["new"]))
    assert new["y"].tolist() == model.recommend(3, 0)["y"].tolist() and {*new["x"]} == {"new"}
