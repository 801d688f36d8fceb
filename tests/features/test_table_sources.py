"""Headers, lists, indexes, folders of parts, sparse workbooks and Matrix Market."""

import io
import os
import re
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from fuzzing import read_or_refused, some_are_read
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font
from readers import READERS, read_with
from scipy import sparse
from scipy.io import mmwrite
from table_samples import cells, read, workbook

from pgmm import InputError, PgmmWarning
from pgmm.features import as_table

BODY = "u1,fig\nu1,pear\nu2,fig\nu2,plum\n"
ONCE = {tuple(line.split(",")): 1 for line in BODY.split()}
COUNTED = BODY.replace("\n", ",1\n")
FRAME = pd.DataFrame([(*pair, 1) for pair in ONCE], columns=["user", "item", "count"])


@pytest.mark.parametrize(
    "content",
    [
        f"Report,2024\nuser,item\n{BODY}",
        f"Shop,North\nuser,item\n{BODY}",
        f"Report,2024\n{BODY}",
        f"Details,,Values\nuser,item,count\n{COUNTED}",
        f"Details,Details,Values\nwho,what,often\n{COUNTED}",
        f"Person,Thing,Amount\nuser,item,count\n{COUNTED}",
        f"# a graph, directed, of 5 nodes\n#\n{BODY}",
    ],
)
def test_what_stands_above_the_table_is_skipped_and_told(tmp_path, content):
    with pytest.warns(PgmmWarning, match="the table starts at line"):
        assert read(tmp_path, content) == ONCE


def test_pairs_that_only_look_like_a_header_stay(tmp_path):
    words = "the,cat\nuser,item\nthe,item\n"
    assert len(read(tmp_path, words)) == 3
    assert len(read(tmp_path, f"Shop,North\nuser,item\n{BODY}", header=False)) == 6
    assert read(tmp_path, "# count,y,x\n2,b,a\n") == {("a", "b"): 2}
    assert read(tmp_path, "#tag,a,1\n#tag,b,1\n") == {("#tag", "a"): 1, ("#tag", "b"): 1}


def test_joined_files_lose_their_further_headers_and_marks(tmp_path):
    with pytest.warns(PgmmWarning, match="line 6: repeats the header; 1 such"):
        found = read(tmp_path, f"user,item\n{BODY}".encode("utf-8-sig") * 2)
    assert found == dict.fromkeys(ONCE, 2)
    with pytest.warns(PgmmWarning, match="taken for a pair; else give --header"):
        read(tmp_path, f"who,what\n{BODY}" * 2)


def test_a_wide_table_names_what_it_leaves_out(tmp_path):
    with pytest.warns(PgmmWarning) as told:
        found = read(tmp_path, "p,q,r,user,note\n4,1,0,ann,ok\n0,0,0,bob,ok\n", wide=True)
    assert found == {("ann", "p"): 4, ("ann", "q"): 1}
    assert [str(w.message).rpartition(" ")[2] for w in told] == ["['note']", "['bob']", "['r']"]


@pytest.mark.parametrize("name", ["user", None])
@pytest.mark.parametrize("labels", [range(101, 105), range(9, 1, -2)])
def test_a_range_that_indexes_parquet_gives_its_labels(tmp_path, name, labels):
    frame = pd.DataFrame(np.eye(4) + 1, pd.RangeIndex.from_range(labels, name), [*"pqrs"])
    expected = {(str(x), y): count for (x, y), count in frame.stack().items()}
    assert read(tmp_path, frame.to_parquet(), wide=True) == expected
    assert read(tmp_path, FRAME.set_axis(pd.RangeIndex(5, 9)).to_parquet()) == ONCE


@pytest.mark.parametrize("stored", [True, False], ids=["Parquet", "DataFrame"])
def test_a_list_gives_a_pair_for_each_element(tmp_path, stored):
    def pairs(**columns):
        frame = pd.DataFrame(columns)
        return read(tmp_path, frame.to_parquet()) if stored else cells(frame)

    users, items = ["u1", "u2", "u3"], [["fig", "pear"], ["fig", "plum"], []]
    assert pairs(user=users, item=items) == ONCE
    assert pairs(item=items, user=users, n=[1, 1, 1], more=items) == {k[::-1]: 1 for k in ONCE}
    assert [*pairs(user=users, item=items, n=[[1, 2], [3, 4], []]).values()] == [1, 2, 3, 4]
    for wrong in {"user": items}, {"n": [[1, 2, 3], [3, 4], []]}:
        with pytest.raises(InputError, match="a list for only one"):
            pairs(**{"user": users, "item": items} | wrong)
    with pytest.warns(PgmmWarning, match="holds lists as text"):
        read(tmp_path, pd.DataFrame({"user": users, "item": items}).to_csv(index=False))


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "bare.csv": lambda frame, path: frame.to_csv(path, index=False, header=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.filterwarnings("error::pgmm.PgmmWarning")
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_of_parts_is_one_table(tmp_path, suffix):
    for number, part in enumerate([FRAME[:0], FRAME[:1], FRAME[1:]]):
        WRITERS[suffix](part, tmp_path / f"part-{number}.{suffix}")
    (tmp_path / "_SUCCESS").touch()
    assert cells(tmp_path) == ONCE


def test_parts_keep_the_columns_in_their_paths_and_must_agree(tmp_path):
    FRAME.to_parquet(tmp_path / "hive", partition_cols=["item"])
    assert cells(tmp_path / "hive") == ONCE
    (folder := tmp_path / "parts").mkdir()
    FRAME.to_csv(folder / "a.csv", index=False)
    (folder / "b.csv").write_text("user,item,count\nu1,fig,many\n")
    with pytest.raises(InputError, match=r"line 2 of b\.csv: the count 'many'"):
        cells(folder)
    FRAME.iloc[:, ::-1].to_csv(folder / "b.csv", index=False)
    with pytest.raises(InputError, match=r"b\.csv: has other columns"):
        cells(folder)


@pytest.mark.parametrize("name", ["text", "baskets", "wide", "covariates"])
def test_the_other_readers_take_parts_too(tmp_path, name):
    reader, clean, expected = READERS[name]
    *top, last = clean.splitlines(keepends=True)
    (tmp_path / "9.csv").write_text("".join(top), "utf-8")
    (tmp_path / "10.csv").write_text(top[0] * (name != "baskets") + last, "cp1252")
    with warnings.catch_warnings(action="ignore"):
        assert reader(tmp_path, None) == expected


def test_a_basket_that_only_looks_like_a_title_stays(tmp_path):
    rest = "tea,jam\ntea\njam\n"
    for first in "saffron", "Alien: Covenant,tea", "Up,Heat,Alien: Covenant", "1984", "#tea":
        assert (1, first.split(",")[-1]) in read_with("baskets", tmp_path, f"{first}\n{rest}")
    spaced = read_with("baskets", tmp_path, "Orders, all of them\n\n" + "1 2\n" * 60)
    assert spaced == {(n, item): 1 for n in range(1, 61) for item in "12"}


def test_formats_and_hidden_sheets_do_not_fill_a_workbook(tmp_path):
    rows = [[*FRAME], *FRAME.values.tolist()]
    book = openpyxl.load_workbook(io.BytesIO(workbook(lists=[["a", "b"]], data=rows)))
    book["data"]["XFD1048576"].font, book["lists"].sheet_state = Font(bold=True), "hidden"
    book.save(file := io.BytesIO())
    assert read(tmp_path, file.getvalue()) == ONCE
    assert read(tmp_path, file.getvalue(), sheet="lists", header=False) == {("a", "b"): 1}


def test_a_far_value_is_refused_whatever_size_its_sheet_states(tmp_path):
    book, true, false = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(true)
    with zipfile.ZipFile(true) as old, zipfile.ZipFile(false, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"A1:XFD1048576", b"A1:B2"))
    with pytest.raises(InputError, match="reaches XFD1048576"):
        read(tmp_path, false.getvalue())


@settings(max_examples=60)
@given(
    st.integers(0, 999),
    st.sampled_from([np.uint8, np.uint64, np.int32, np.float64]),
    st.sampled_from([np.array, sparse.coo_array]),
    st.booleans(),
)
def test_what_scipy_writes_is_read_and_no_part_of_it_passes_for_the_whole(
    tmp_path_factory, seed, kind, form, symmetric
):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "m.mtx"
    counts = random.integers(0, 3, (3, 3 if symmetric else random.integers(1, 5))) * 11
    counts = (counts + counts.T if symmetric else counts).astype(kind)
    mmwrite(path, form(counts))
    np.testing.assert_array_equal(as_table(path).counts.toarray(), counts)
    whole = path.read_bytes()
    for length in random.integers(14, len(whole) - 1, 5):
        path.write_bytes(whole[:length])
        with pytest.raises((InputError, PgmmWarning)), warnings.catch_warnings(action="error"):
            as_table(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("coordinate real general\n2 2 2\n1 1 7\n2 2.0 9", "line 4 is '2 2.0 9'"),
        ("coordinate real general\n2 2 1\n1 1 7 5", "line 3"),
        ("coordinate pattern general\n2 2 1\n1 1 7", "line 3"),
        ("coordinate real general\n2 2 1\n1 1 7\n2 2 9", "states 1 entries, and has 2"),
        ("coordinate real general\n%\n2 2 1\n\n0 1 7", "Line 5"),
        ("coordinate real general\n20000000 3 1\n1 1 1", "labels hold over"),
        ("coordinate complex general\n1 1 1\n1 1 1 1", "complex"),
        ("array real symmetric\n1 3\n1", "not square"),
        ("array real skew-symmetric\n2 2\n1", "skew"),
        *((f"array real general\n{sizes}", "its sizes") for sizes in ("0 0", "4 0", "-1 2", "")),
    ],
)
def test_malformed_matrix_market_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, f"%%MatrixMarket matrix {content}\n")


TOKENS = st.sampled_from(["", "0", "1", "2", "3", "-1", "2.5", "x", "%", "9" * 20, "1 1", "\n"])


@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
@some_are_read
@settings(max_examples=int(os.environ.get("PGMM_FUZZ", 150)))
@given(
    st.sampled_from(["coordinate", "array"]),
    st.sampled_from(["real", "integer", "pattern"]),
    st.sampled_from(["general", "symmetric"]),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), TOKENS), max_size=3),
)
def test_any_matrix_market_gives_counts_or_an_input_error(
    tmp_path_factory, form, field, symmetry, edits
):
    if form == "coordinate":
        lines = ["2 2 2", *(at + " 3" * (field != "pattern") for at in ("1 1", "2 1"))]
    else:
        lines = ["2 2", *"3120"[: 4 if symmetry == "general" else 3]]
    lines = [line.split() for line in lines]
    for line, place, token in edits:
        lines[line % len(lines)][place : place + 1] = [token]
    text = "\n".join(map(" ".join, [["%%MatrixMarket matrix", form, field, symmetry], *lines]))
    with read_or_refused("table"):
        found = read(tmp_path_factory.getbasetemp(), text)
        rows, columns = map(int, re.sub("%.*", "", text).split()[:2])
        assert all(x <= rows and y <= columns and n > 0 for (x, y), n in found.items())
