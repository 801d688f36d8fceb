"""A column of texts: its forms, its words, the weightings and coherence."""

import io
import json
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from commands import run_command
from corpus import SUBJECTS, corpus
from planted import KINDS, QUICK
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import pgmm

ONE = {"n_components": 1, "beta": 1, "smoothing": 1}


@cache
def fitted():
    return pgmm.AspectModel(4, text="body", **QUICK).fit(corpus())


def table_of(data, **arguments):
    return (
        pgmm.AspectModel(**ONE | {"text": "body", "weighting": "counts"} | arguments)
        .fit(data)
        .dyads_.table()
    )


SAVED = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="cp1252"),
    "tabs": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "titled": lambda frame, path: path.write_text(
        "Our posts, 2024\n\n" + frame.to_csv(index=False), "utf-8-sig"
    ),
    "gzip": lambda frame, path: frame.to_csv(path, index=False, compression="gzip"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "excel": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
}


@pytest.mark.parametrize("columns", [["id", "subject", "body"], ["body"]], ids=["ids", "alone"])
@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_vectorisers_counts_and_keeps_empty_rows(form, columns, tmp_path):
    frame = corpus()[columns]
    frame.loc[[3, 50], "body"] = None, "the and 42"
    SAVED[form](frame, path := tmp_path / "posts.xlsx")
    with pytest.warns(pgmm.PgmmWarning, match="2 texts are empty or have no known word"):
        table = table_of(path)
    vectoriser = CountVectorizer(stop_words="english", min_df=2, max_df=0.5)
    np.testing.assert_array_equal(
        table.counts.toarray(), vectoriser.fit_transform(frame["body"].fillna("")).toarray()
    )
    assert table.y_labels.tolist() == vectoriser.get_feature_names_out().tolist()
    assert table.x_labels.tolist() == (frame["id"].tolist() if "id" in frame else [*range(1, 121)])


def test_its_options_choose_the_words():
    texts = ["The red fox ran", "the red hen", "A fox"]

    def words(**options):
        return table_of(texts, text=pgmm.Text(**options)).y_labels.tolist()

    assert words() == ["fox", "hen", "ran", "red"]
    assert words(min_df=2, stop_words=None, ngrams=2) == ["fox", "red", "the", "the red"]
    assert words(max_df=0.4, stop_words=["RAN"]) == ["hen"]
    for options, message in (
        ({"min_df": 9}, "lower --min-df"),
        ({"max_df": 5}, "a share"),
        ({"stop_words": "klingon"}, "a list"),
    ):
        with pytest.raises(pgmm.InputError, match=message):
            words(**options)


def test_the_weightings_are_presence_and_sublinear_tf_idf_also_for_new_rows(tmp_path):
    counts = table_of(corpus()).counts.toarray()
    np.testing.assert_array_equal(
        table_of(corpus(), weighting="presence").counts.toarray(), counts > 0
    )
    weights = TfidfTransformer(norm=None, sublinear_tf=True).fit_transform(counts).toarray()
    pgmm.AspectModel(4, weighting="tfidf", **QUICK).fit(counts).save(tmp_path / "m")
    model = pgmm.load(tmp_path / "m")
    np.testing.assert_allclose(model.dyads_.dense(), weights * (counts > 0).sum() / weights.sum())
    logs = np.log(model.conditional().to_numpy())
    assert model.score(counts) == pytest.approx((weights * logs).sum() / weights.sum())


def test_coherence_is_the_mean_npmi_of_the_top_words():
    texts, top = (
        [
            {*text.lower().translate(str.maketrans('",;.', "    ")).split()}
            for text in corpus()["body"]
        ],
        fitted().top(5),
    )

    def chance(*words):
        return np.mean([{*words} <= text for text in texts])

    def npmi(a, b):
        return np.log(chance(a, b) / chance(a) / chance(b)) / -np.log(chance(a, b))

    expected = [
        np.mean([npmi(*pair) for pair in combinations(own["y"], 2)])
        for _, own in top.groupby("cluster")
    ]
    assert fitted().coherence(5) == {
        "npmi": pytest.approx(np.mean(expected)),
        "diversity": 1,
        "by_class": pytest.approx(expected),
    }
    assert fitted().coherence(24)["diversity"] == 0.5 and fitted().coherence(48)["npmi"] < -0.5


@pytest.mark.parametrize("kind", ["aspect", "one-sided"])
def test_auto_finds_the_number_of_subjects_by_coherence(kind, tmp_path):
    KINDS[kind](text="body", **QUICK).fit(corpus()).save(tmp_path / "m")
    model = pgmm.load(tmp_path / "m")
    assert model.n_components_ == 4 == model.curve_.set_index("classes")["coherence"].idxmax()
    assert adjusted_rand_score(corpus()["subject"], model.predict()) == 1
    assert "within a standard error of the best" in pgmm.report(model)


def test_the_commands_take_new_raw_text_and_no_row_vanishes(tmp_path):
    corpus().drop(columns="id").to_csv(posts := tmp_path / "posts.csv", index=False)
    model, settings = tmp_path / "m", ("--beta", 1, "--smoothing", 0.1)
    fit = "dyads", "fit", posts, "-o", model, "-k", 4, "--text", "body", *settings
    said = run_command(*fit)
    assert "NPMI 0." in said.stdout and "presence" in said.stdout
    texts = [" ".join(SUBJECTS[2][:6]), "", "nothing known", " ".join(SUBJECTS[0][:4]) + " zebra"]
    pd.DataFrame({"post": texts, "n": 1}).to_csv(new := tmp_path / "new.csv", index=False)
    assert "no column 'body'" in run_command("dyads", "assign", model, new).stderr
    said = run_command("dyads", "assign", model, new, "--text", "post")
    assigned, classes = pd.read_csv(io.StringIO(said.stdout)), pgmm.load(model).predict()
    assert assigned["x"].tolist() == [1, 2, 3, 4] and "2 texts are empty" in said.stderr
    assert assigned["cluster"][[0, 3]].tolist() == [classes[2], classes[0]]
    assert assigned["probability"][1] == pytest.approx(0.25)
    predicted = pd.read_csv(
        io.StringIO(run_command("dyads", "predict", model, new, "--text", "post").stdout)
    )
    assert (
        predicted["x"].tolist() == [1] * 6 + [2, 3] + [4] * 4
        and predicted["probability"].min() > 1 / 48  # that of any word, without a topic
    )
    run_command(*fit, "--weighting", "counts")
    scored = json.loads(
        run_command("dyads", "score", model, new, "--text", "post", "--json").stdout
    )
    assert (scored["unseen_x"], scored["unseen_y"]) == (10, 2)
    shares, fresh = np.arange(4, 16) / 114, corpus(40, seed=1)
    planted = np.exp(-shares @ np.log(shares))
    assert pgmm.load(model).evaluate(fresh)["perplexity"] == pytest.approx(planted, rel=0.1)
    assert "give --text body" in run_command("dyads", "fit", posts, "-o", model, "-k", 1).stderr
    assert "with --text" in run_command("dyads", "fit", posts, "-o", model, "--ngrams", 2).stderr


def test_texts_join_by_x_and_take_covariates_a_folder_and_more_batches(tmp_path):
    corpus().to_csv(posts := tmp_path / "posts.csv", index=False)
    options = "-o", tmp_path / "m", "-k", 4, "--beta", 1, "--smoothing", 0.1
    run_command("dyads", "fit", posts, *options, "--text", "body", "--x", "subject")
    assert pgmm.load(tmp_path / "m").x_labels_.tolist() == ["0", "1", "2", "3"]
    (tmp_path / "texts").mkdir()
    for name, text in corpus().set_index("id")["body"].items():
        (tmp_path / "texts" / name).write_text(text, "utf-8")
    run_command("dyads", "fit", tmp_path / "texts", *options, "--max-df", 0.5)
    assert pgmm.load(tmp_path / "m").y_labels_.equals(fitted().y_labels_)
    frame = corpus().drop(columns="id").assign(subject=lambda f: "s" + f["subject"].astype(str))
    model = pgmm.AspectModel(4, text="body", covariates=["subject"], **QUICK).fit(frame)
    with pytest.warns(pgmm.PgmmWarning, match="4 texts are empty"):
        assert model.predict(frame[:4].assign(body="")).tolist() == model.predict()[:4].tolist()
    assert model.partial_fit(frame[:8]).x_labels_.tolist() == [*range(1, 129)]


def test_a_pipeline_after_a_vectoriser_and_scikit_learns_habits():
    def pipeline(state):
        return make_pipeline(
            CountVectorizer(max_df=0.5), pgmm.AspectModel(4, random_state=state, **QUICK)
        ).fit(corpus()["body"])

    first = pipeline(3)
    assert (
        adjusted_rand_score(corpus(seed=1)["subject"], first.predict(corpus(seed=1)["body"])) == 1
    )
    top = first[-1].top(3, names=first[0].get_feature_names_out())
    assert sorted(
        top.groupby("cluster")["y"].agg(lambda own: "".join({word[:4] for word in own}))
    ) == ["goal", "gène", "vote", "wing"]
    assert (
        first[-1].trace_[0]
        == pipeline(3)[-1].trace_[0]
        != pipeline(np.random.RandomState(0))[-1].trace_[0]
    )
    assert not hasattr(first[-1], "feature_names_in_") and "winga" in fitted().feature_names_in_
