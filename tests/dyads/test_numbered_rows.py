"""Texts and baskets keep their own rows, however they are numbered, and whatever holds them."""

import numpy as np
import own_dyadic
import pandas as pd
import pytest
from commands import run_command
from corpus import corpus
from planted import QUICK

import pgmm

ONE = {"n_components": 1, "beta": 1, "smoothing": 1}
LISTS = [["red wine", "beef"], ["beef"], ["whole milk", "bread"], ["bread", "red wine"]]


@pytest.mark.parametrize("by", ["index", "id"])
def test_a_later_number_is_not_a_training_row_that_was_only_counted(by, tmp_path):
    posts = corpus()[["body"]]
    pgmm.AspectModel(4, text="body", **QUICK).fit(posts).save(tmp_path / "m")
    model, later = pgmm.load(tmp_path / "m"), posts.sample(40, random_state=0)
    plain = later.reset_index(drop=True)
    later = later if by == "index" else plain.assign(id=range(1, 41))
    assert model.score(later) == pytest.approx(model.score(plain))
    assert len(model.partial_fit(later).x_labels_) == len(posts) + 40


@pytest.mark.parametrize("order", ["by place", "by number"])
def test_covariates_reach_the_numbered_row_that_they_describe(order):
    posts = corpus().drop(columns="id").astype({"subject": str})
    given = posts[["subject"]]
    given = given if order == "by place" else given.set_axis(given.index + 1)[::-1]
    effects = [
        pgmm.AspectModel(4, text="body", covariates=each, **QUICK).fit(posts).covariate_effects_
        for each in (given, "subject")
    ]
    pd.testing.assert_frame_equal(*(each.sort_index() for each in effects), atol=1e-3)


@pytest.mark.parametrize("kind", ["text", "baskets"])
def test_an_index_that_repeats_joins_no_rows(kind):
    half = corpus()["body"] if kind == "text" else pd.Series(LISTS)
    for both in pd.concat([half, half]), pd.concat([half, half]).to_frame():
        assert len(pgmm.AspectModel(**ONE, **{kind: True}).fit_transform(both)) == len(both)


@pytest.mark.parametrize("header", [[], ["--no-header"]])
def test_columns_by_position_take_no_row_for_a_header_and_are_remembered(header, tmp_path):
    posts = corpus().assign(id=lambda frame: frame.index + 1)[["body", "id"]]
    posts.to_csv(path := tmp_path / "posts.csv", index=False, header=not header)
    options = "-k", 1, "--text", 1, "--x", 2, *header
    run_command("dyads", "fit", path, "-o", model := tmp_path / "m", *options)
    lines = run_command("dyads", "assign", model, path, *header).stdout.splitlines()[1:]
    assert sorted(int(line.split(",")[0]) for line in lines) == posts["id"].tolist()


def test_new_words_in_a_further_batch_are_counted():
    model = pgmm.AspectModel(**ONE, text=True).fit(corpus()["body"])
    with pytest.warns(pgmm.PgmmWarning, match="2 words are left out"):
        model.partial_fit([f"{' '.join(model.y_labels_[:3])} zebra okapi"])


@pytest.mark.parametrize("form", ["lists", "cells", "booleans"])
def test_every_frame_of_baskets_reads_like_the_lists(form):
    frame = {
        "lists": pd.DataFrame({"items": LISTS}),
        "cells": pd.DataFrame([[*own, None][:2] for own in LISTS]),
        "booleans": pd.DataFrame([dict.fromkeys(own, 1) for own in LISTS]).notna(),
    }[form]
    read, listed = (pgmm.AspectModel(**ONE, baskets=True).fit(each) for each in (frame, LISTS))
    pd.testing.assert_frame_equal(read.conditional(), listed.conditional())


def test_lists_in_parquet_are_baskets_and_lists_written_as_text_are_refused(tmp_path):
    pd.DataFrame({"items": LISTS}).to_parquet(path := tmp_path / "b")
    read, listed = (pgmm.AspectModel(**ONE, baskets=True).fit(each) for each in (path, LISTS))
    pd.testing.assert_frame_equal(read.conditional(), listed.conditional())
    pd.DataFrame({"items": LISTS}).to_csv(path, index=False)
    with pytest.raises(pgmm.InputError, match="cells hold lists"):
        pgmm.AspectModel(**ONE, baskets=True).fit(path)


def test_a_new_basket_keeps_all_its_items_whole(tmp_path):
    (path := tmp_path / "b.csv").write_text("whole milk\nred wine\n")
    listed = pgmm.AspectModel(**ONE, baskets=True).fit(LISTS).recommend(4, X=path)
    assert "whole milk" not in {*listed["y"][listed["x"] == 1]} and len(listed) == 6
    path.write_text("".join(f"u{n},{','.join(own)}\n" for n, own in enumerate(LISTS)))
    run_command("dyads", "fit", path, "--baskets", "--x", 1, "-k", 1, "-o", model := tmp_path / "m")
    path.write_text("beef,bread\n")
    assert "--x none" in run_command("dyads", "recommend", model, path).stderr
    said = run_command("dyads", "recommend", model, path, "--x", "none").stdout
    assert "whole milk" in said and "beef" not in said


@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
@pytest.mark.parametrize("basket", [[], ["unheard of"]])
@pytest.mark.parametrize("own", [False, True])
def test_a_batch_without_a_known_item_gets_the_prior(basket, own):
    options = {"baskets": True, "beta": 1, "restarts": 1}
    model = pgmm.DyadicModel(own_dyadic.clusters) if own else pgmm.OneSidedClustering(2)
    model.set_params(**options).fit(LISTS)
    np.testing.assert_allclose(model.transform([basket]), model.transform([basket, ["beef"]])[:1])
    assert len(model.recommend(2, X=[basket])) == 2
