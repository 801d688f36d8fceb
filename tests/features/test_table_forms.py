"""Tables as spreadsheets and other programs save them, each against the clean one."""

import gzip
import io
import sys
import warnings

import pandas as pd
import pytest
from commands import UNTUNED, dyads
from fuzzing import read_or_refused, some_are_read
from hypothesis import given, settings
from hypothesis import strategies as st
from table_samples import BODY, CLEAN, read, workbook
from typer.testing import CliRunner

import pgmm
from pgmm import InputError, PgmmWarning, load
from pgmm.cli.main import app
from pgmm.features.tables import text

LONG = pd.DataFrame([(*pair, n) for pair, n in CLEAN.items()], columns=["who", "what", "often"])
WIDE = LONG.pivot_table("often", "who", "what", "sum")


def excel(frame, **options):
    frame.to_excel(file := io.BytesIO(), **options)
    return file.getvalue()


FORMS = {
    "wide": WIDE.fillna(0).to_csv(),
    "wide with gaps": WIDE.to_csv(),
    "wide without a corner": WIDE.rename_axis(None).to_csv(),
    "wide as R writes it": WIDE.fillna(0).to_csv(index_label=False, sep=" "),
    "wide with decimal commas": WIDE.to_csv(sep=";", decimal=","),
    "Excel": excel(LONG, index=False),
    "Excel with an index": excel(LONG.set_axis(["x", "y", "count"], axis=1)),
    "Excel away from A1": excel(LONG, index=False, startrow=3, startcol=2),
    "Excel with numbers for ids": workbook(
        one=[["007", "NA", 3], [7, "café", 1.5], [7.0, "null", 1]]
    ),
    "Excel, wide": excel(WIDE),
    "Parquet": LONG.to_parquet(),
    "Parquet with categories": LONG.astype({"what": "category"}).to_parquet(),
    "Parquet, indexed by the pair": LONG.set_index(["who", "what"]).to_parquet(),
    "Parquet, wide": WIDE.to_parquet(),
    "gzipped Parquet": gzip.compress(LONG.to_parquet()),
    "gzipped UTF-16": gzip.compress(BODY.encode("utf-16")),
    "big-endian UTF-16": f"\ufeff{BODY}".encode("utf-16-be"),
}
FORMS = {
    name: form.replace("who", "doc") if isinstance(form, str) else form
    for name, form in FORMS.items()
}
FORMS |= {
    "Excel, wide": excel(WIDE.rename_axis("doc")),
    "Parquet, wide": WIDE.rename_axis(None).to_parquet(),
}


@pytest.mark.filterwarnings("error::pgmm.PgmmWarning")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == CLEAN


def test_a_pivot_tables_titles_and_totals_are_left_out(tmp_path):
    table = LONG.pivot_table(
        "often", "who", "what", "sum", margins=True, margins_name="Grand Total"
    )
    content = "Sum of n,Column Labels\n" + table.rename_axis("Row Labels").to_csv()
    with pytest.warns(PgmmWarning) as told:
        assert read(tmp_path, content) == CLEAN
    assert sum("holds totals" in str(each.message) for each in told) == 2
    words = {("a", "p"): 1, ("a", "all"): 2, ("b", "p"): 3, ("all", "all"): 1}
    assert read(tmp_path, ",p,all\na,1,2\nb,3,0\nall,0,1\n") == words


def test_what_could_be_either_is_named_and_settled_by_an_option(tmp_path):
    two = "name,fig,pear\nann,1,2\nbob,3,0\n"
    with pytest.warns(PgmmWarning, match="--wide"):
        assert read(tmp_path, two) == {("ann", "1"): 2}
    assert read(tmp_path, two, wide=True) == {
        ("ann", "fig"): 1,
        ("ann", "pear"): 2,
        ("bob", "fig"): 3,
    }
    numbered = ",p,q\n0,1,2\n1,3,4\n"
    assert len(read(tmp_path, numbered, wide=True)) == 4
    assert read(tmp_path, numbered, wide=False) == {("1", "2"): 1, ("3", "4"): 1}
    bare = {("1", "1"): 1, ("1", "3"): 2, ("2", "2"): 5}
    assert read(tmp_path, "1,0,2\n0,5,0\n", wide=True, header=False) == bare


@pytest.mark.parametrize("columns", [["x", "y"], ["user", "item"], ["x", "y", "count"]])
def test_the_line_numbers_of_pandas_are_never_counts(tmp_path, columns):
    frame = pd.DataFrame([["a", "b", 1]] * 4).iloc[:, : len(columns)].set_axis(columns, axis=1)
    assert read(tmp_path, frame.to_csv()) == {("a", "b"): 4}


def test_a_sheet_must_be_named_where_several_hold_anything(tmp_path):
    content = workbook(notes=[["made by me"]], data=[[*LONG], *LONG.values.tolist()])
    with pytest.raises(InputError, match=r"several sheets; give --sheet.*'data'"):
        read(tmp_path, content)
    with pytest.raises(InputError, match="no sheet 'dat'"):
        read(tmp_path, content, sheet="dat")
    assert read(tmp_path, content, sheet="data") == CLEAN
    with pytest.raises(InputError, match="line 4: the count 'many'"):
        read(tmp_path, workbook(one=[[], ["x", "y", "n"], ["a", "b", 1], ["a", "c", "many"]]))


def test_the_encoding_is_that_of_the_whole_file_however_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 3)
    for encoding in "utf-8", "cp1252", "utf-16":
        assert read(tmp_path, BODY.encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    ("form", "library"), [("Excel", "python_calamine"), ("Parquet", "pyarrow.parquet")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, form, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"pip install '\.\[formats\]'"):
        read(tmp_path, FORMS[form])


@pytest.mark.parametrize("form", ["wide", "Excel", "gzipped UTF-16"])
def test_standard_input_gives_the_clean_files_model_and_says_what_was_used(tmp_path, form):
    (tmp_path / "clean.csv").write_text(BODY)
    dyads("fit", tmp_path / "clean.csv", "-o", tmp_path / "clean", "-k", 2, *UNTUNED)
    arguments = "dyads", "fit", "-", "-o", tmp_path / "piped", "-k", 2, *UNTUNED
    result = CliRunner().invoke(app, [*map(str, arguments)], FORMS[form], catch_exceptions=False)
    assert ("a wide table" if form == "wide" else "x from column") in result.stderr
    assert load(tmp_path / "piped").conditional().equals(load(tmp_path / "clean").conditional())


MARKET = b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n2 2 3\n"


@some_are_read
@settings(max_examples=300)
@given(
    st.sampled_from([*FORMS, "market"]),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 2), st.binary(max_size=2)), min_size=1, max_size=3
    ),
)
def test_a_damaged_file_of_any_form_gives_counts_or_an_input_error(tmp_path_factory, form, edits):
    content = FORMS.get(form, MARKET)
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for place, length, new in edits:
        first = int(place * len(content))
        content[first : first + length] = new
    with read_or_refused("table"), warnings.catch_warnings(action="ignore", category=PgmmWarning):
        found = read(tmp_path_factory.getbasetemp(), bytes(content))
        assert all(count > 0 for count in found.values())


def test_labels_that_are_not_utf_8_pass_through_everything(tmp_path):
    content = b"".join(b"x\x81%d,y\x8d%d,3\n" % (n, n % 2 + m) for n in range(6) for m in (0, 2))
    (path := tmp_path / "pairs.csv").write_bytes(content)
    pgmm.AspectModel(2, beta=1, smoothing=0.1).fit(path).save(tmp_path / "model")
    model, x, y = pgmm.load(tmp_path / "model"), "x\udc810", "y\udc8d0"
    listings = model.top(), model.recommend(), model.sample(999), model.predict_pairs(path)
    assert all(y in listing["y"].tolist() for listing in listings)
    assert x in model.assign(path)["x"].tolist() and model.joint().loc[x, y] > 0
    for form in [(x, y)], {(x, y): 1}, [{"x": x, "y": y}]:
        assert model.conditional(form) == pytest.approx(model.conditional(x, y))
    posterior = pgmm.diagnose(model, inference=pgmm.inference.Variational(steps=8, draws=8))
    assert posterior.posterior.sizes["x"] == 6
