"""Texts and baskets as people bring them keep every row, and a model keeps no text."""

import numpy as np
import pandas as pd
import pytest
from commands import UNTUNED, run_command
from corpus import corpus
from paths import DATA
from planted import QUICK

import pgmm
from pgmm.features.tables.documents import words
from pgmm.io.storage import read_file

ONE = {"n_components": 1, "beta": 1, "smoothing": 1}


def fit(path, content, *options):
    """Each row's words, and what the command said."""
    path.write_bytes(content.encode())
    said = run_command("dyads", "fit", path, "-o", f"{path}.m", "-k", 1, *UNTUNED, *options)
    return rows_of(pgmm.load(f"{path}.m")) if said.exit_code == 0 else None, said.stderr


def rows_of(model):
    counts = pd.DataFrame(model.dyads_.dense().numpy(), model.x_labels_, model.y_labels_)
    return {x: " ".join(map(str, row.index[row > 0])) for x, row in counts.iterrows()}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["gear clutch wheel tyre", "mars moon"], ["clutch gear tyre wheel", "mars moon"]),
        (["gear, clutch and wheel", "mars, moon, sun"], ["clutch gear wheel", "mars moon sun"]),
        (['"gear of the wheel', "mars", 'tyre 15"'], ["gear wheel", "mars", "tyre"]),
        (["gear", "mars", "", "moon"], ["gear", "mars", "", "moon"]),
        (["text", "gear", "mars"], ["gear", "mars"]),
    ],
)
def test_a_text_on_each_line_needs_no_header(lines, expected, tmp_path):
    rows, _ = fit(tmp_path / "t.txt", "\n".join(lines) + "\n", "--text", 1)
    assert rows == dict(enumerate(expected, 1))


def test_a_first_line_that_may_be_either_names_the_option(tmp_path):
    content = "hello\ngear clutch wheel\nmars moon sun\n"
    rows, said = fit(tmp_path / "t.txt", content, "--text", 1)
    assert len(rows) == 2 and "give --no-header" in said
    assert fit(tmp_path / "t.txt", content, "--text", 1, "--no-header")[0][1] == "hello"


@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize("columns", [["id", "text"], ["text", "id"]])
def test_two_stray_quotes_swallow_no_rows_and_true_quotes_still_span(columns, separator, tmp_path):
    texts = ['"engine brakes', "orbit mars", 'wheel 15"', "moon rocket"]
    frame = pd.DataFrame({"id": [*"1234"], "text": texts})[columns]
    plain = "".join(separator.join(row) + "\n" for row in [columns, *frame.to_numpy()])
    expected = {"1": "brakes engine", "2": "mars orbit", "3": "wheel", "4": "moon rocket"}
    assert fit(tmp_path / "t", plain, "--text", "text")[0] == expected
    quoted = frame.replace("orbit mars", "orbit\nmars").to_csv(sep=separator, index=False)
    assert fit(tmp_path / "t", quoted, "--text", "text")[0] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text,g\ngear,a\n,\nmars,b\n", {1: "gear", 2: "", 3: "mars"}),
        ("text,g\ngear,a\n\nmars,b\n,\n", {1: "gear", 2: "mars"}),
        ('text\ngear\n""\nmars\nsun\n', {1: "gear", 2: "", 3: "mars", 4: "sun"}),
        ("text\r\r\ngear\r\r\nmars\r\r\n", {1: "gear", 2: "mars"}),
        ("id,text\na,gear\n,\nb,mars\n", {"a": "gear", "b": "mars"}),
    ],
)
def test_an_empty_row_keeps_its_number(content, expected, tmp_path):
    assert fit(tmp_path / "t.csv", content, "--text", "text")[0] == expected


@pytest.mark.parametrize("apostrophe", ["'", "\u2019"])
def test_a_contraction_leaves_no_scraps(apostrophe):
    text = "I don't think we've Ann's fish, they didn't pay so we'll see l'eau"
    text = text.replace("'", apostrophe)
    expected = "don't think we ann fish they didn't pay so we see eau"
    assert words(text) == expected.split()
    assert rows_of(pgmm.AspectModel(**ONE, text=True).fit([text])) == {1: "ann eau fish pay think"}


@pytest.mark.parametrize("kind", ["text", "baskets"])
def test_what_is_left_of_a_count_of_rows_joins_no_batches(kind):
    def batch(*texts):
        rows = pd.Series(texts).dropna()
        return rows.to_frame("text") if kind == "text" else rows.str.split()

    model = pgmm.AspectModel(**ONE, **{kind: "text" if kind == "text" else True})
    model.fit(batch("gear tyre", None, "mars moon", "tyre"))
    model.partial_fit(batch("mars", None, "gear", "moon"))
    expected = {0: "gear tyre", 2: "mars moon", 3: "tyre", 4: "mars", 5: "gear", 6: "moon"}
    assert rows_of(model) == expected


@pytest.mark.parametrize("weighting", ["counts", "presence", "tfidf"])
def test_a_pair_that_comes_again_weighs_as_if_it_had_come_at_once(weighting):
    first, second = [("a", "p", 2), ("a", "q", 1), ("b", "q", 3)], [("a", "p", 3), ("b", "q", 1)]
    grown = pgmm.AspectModel(**ONE, weighting=weighting).fit(first).partial_fit(second)
    whole = pgmm.AspectModel(**ONE, weighting=weighting).fit(first + second)
    found, expected = (each.dyads_.dense().numpy() for each in (grown, whole))
    scale = found[0, 1] / expected[0, 1]  # tf-idf's is that of the first fit
    np.testing.assert_allclose(found, scale * expected)
    assert scale == 1 or weighting == "tfidf"


ONE_HOT = pd.DataFrame({"tea": [1, 1, 0], "milk": [1, 0, 0], "rice": [0, 0, 1]})
BASKETS = {1: "milk tea", 2: "tea", 3: "rice"}


@pytest.mark.parametrize(
    "frame",
    [ONE_HOT, ONE_HOT.astype(float), ONE_HOT.where(ONE_HOT > 0), ONE_HOT * [3, 1, 2]],
    ids=["ints", "floats", "blanks", "quantities"],
)
def test_a_column_for_each_item_gives_those_items(frame):
    model = pgmm.AspectModel(**ONE, baskets=True).fit(frame)
    assert rows_of(model) == BASKETS and model.dyads_.total == frame.sum().sum()


def test_a_column_for_each_item_in_an_array_a_file_or_beside_labels(tmp_path):
    model = pgmm.AspectModel(**ONE, baskets=True)
    assert rows_of(model.fit(ONE_HOT.to_numpy())) == {1: "0 1", 2: "0", 3: "2"}
    assert rows_of(model.fit(pd.DataFrame([[0, 7], [7, 9]]))) == {1: "0 7", 2: "7 9"}
    assert fit(tmp_path / "b", ONE_HOT.to_csv(index=False), "--baskets")[0] == BASKETS
    labelled = ONE_HOT.astype(bool).set_axis([*"abc"]).rename_axis("order")
    assert [*fit(tmp_path / "b", labelled.to_csv(), "--baskets")[0]] == [*"abc"]
    with pytest.raises(pgmm.InputError, match="but for 'order'; make that the index"):
        model.fit(labelled.reset_index())


MARKED = "milk,bread,jam\n1,1,0\n0,0,1\n1,0,0\n1,1,1\n"


@pytest.mark.parametrize(
    "saved",
    [
        f"Sales report,,\n,,\n{MARKED}",
        f"# Exported: 2020\n# By: the shop\n{MARKED}",
        f"Values,,\n{MARKED}",
        MARKED.replace("1,0,0\n", "milk,bread,jam\n1,0,0\n"),
        MARKED.replace("0", ""),
    ],
    ids=["title", "comments", "upper header", "joined", "blanks"],
)
def test_a_column_for_each_item_as_people_save_it_reads_like_a_clean_file(saved, tmp_path):
    rows = fit(tmp_path / "b.csv", saved, "--baskets")[0]
    assert rows == {1: "bread milk", 2: "jam", 3: "milk", 4: "bread jam milk"}


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (MARKED.replace("0,0,1", "n/a,0,1"), "line 3: has 'n/a' under 'milk'"),
        (MARKED.replace("0,0,1", "0,0,2"), "line 3: has '2' under 'jam'"),
        (MARKED.replace("jam\n", "jam\n-,-,-\n"), "line 2: has '-' under 'milk'"),
        (MARKED.replace("\n", ",note\n"), "line 2: has 'note' under 'note'"),
        (MARKED.replace("0,0,1", "0,0,1,1"), "line 3: has '1' under ''"),
    ],
    ids=["first column", "count", "units", "remarks", "long row"],
)
def test_a_stray_cell_does_not_turn_marks_into_items(saved, message, tmp_path):
    rows, said = fit(tmp_path / "b.csv", saved, "--baskets")
    assert rows is None and message in said


@pytest.mark.parametrize("lines", [["2,3,4", "0,1,2", "0,1,3", "0,1,4"], ["0,1", "2,3,4", "0,1"]])
def test_items_that_are_numbered_from_0_are_not_marks(lines, tmp_path):
    rows = fit(tmp_path / "b.csv", "\n".join(lines), "--baskets", "--x", "none")[0]
    assert [*rows.values()] == [line.replace(",", " ") for line in lines]


@pytest.mark.parametrize("ids", [("1001", "1002", "1003"), ("A-1", "A-2", "B-7"), ("7", "7", "8")])
def test_labels_of_baskets_are_not_taken_for_items(ids, tmp_path):
    content = "{},milk,bread\n{},bread,beer\n{},milk,beer,rolls\n".format(*ids)
    rows, said = fit(tmp_path / "b.csv", content, "--baskets")
    assert rows is None and "--x 1" in said
    assert {*fit(tmp_path / "b.csv", content, "--baskets", "--x", 1)[0]} == {*ids}
    assert ids[0] in fit(tmp_path / "b.csv", content, "--baskets", "--x", "none")[0][1]


def test_a_quote_that_would_swallow_baskets_is_refused(tmp_path):
    rows, said = fit(tmp_path / "b.csv", 'tea,"big pie\nmilk,tea\npizza 12",tea\n', "--baskets")
    assert rows is None and "line 1: a quote spans lines" in said


def test_a_folder_has_no_column_and_its_defaults_may_be_spelt_out(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    for name, text in corpus(24).set_index("id")["body"].items():
        (folder / name).write_text(text, "utf-8")
    command = "dyads", "fit", folder, "-k", 1, *UNTUNED, "-o"
    said = run_command(*command, tmp_path / "a", "--text", "nosuch")
    assert said.exit_code == 2 and "no column 'nosuch'" in said.stderr
    run_command(*command, tmp_path / "a")
    run_command(*command, tmp_path / "b", "--min-df", 1, "--max-df", 1, "--ngrams", 1)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    said = run_command(*command, tmp_path / "a", "--stop-words", tmp_path / "a")
    assert said.exit_code == 2 and "is also an input" in said.stderr


def test_a_model_s_file_is_the_same_whatever_the_order_of_the_words(tmp_path):
    frame, random = corpus(40), np.random.default_rng(0)
    frame["document"] = frame["body"] = frame["body"] + " call 555-0100"
    mixed = frame.assign(body=[" ".join(random.permutation(t.split())) for t in frame["body"]])
    for name, each in {"a": frame, "b": mixed}.items():
        pgmm.AspectModel(4, text="body", **QUICK).fit(each.drop(columns="id")).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert b"555" not in str(read_file(tmp_path / "a", "dyads")[0]["x_labels"]).encode()

    frame.to_csv(table := tmp_path / "t.csv", index=False)
    for data in [], [table]:
        said = run_command("report", tmp_path / "a", *data, "-o", page := tmp_path / "r.html")
        quotes = (
            "555-0100" in page.read_text(),
            "quotes" in page.read_text(),
            "quotes" in said.stderr,
        )
        assert quotes == (bool(data),) * 3


def test_a_file_that_holds_texts_still_opens_and_loses_them_when_it_is_saved(tmp_path):
    model = pgmm.load(DATA / "texts-format-3.pgmm")
    assert "555-0100" in (page := pgmm.report(model)) and "which the model&#39;s file holds" in page
    model.save(tmp_path / "m")
    assert b"555-0100" not in (tmp_path / "m").read_bytes()
    pd.testing.assert_frame_equal(pgmm.load(tmp_path / "m").conditional(), model.conditional())
