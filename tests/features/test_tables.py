"""Reading pairs, Matrix Market and documents."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite
from table_samples import BODY, CLEAN, cells

from pgmm import InputError, PgmmWarning
from pgmm.cli.dyadic_console import write_csv
from pgmm.features import as_table
from pgmm.features.tables.columns import Columns, Layout
from pgmm.features.tables.delimited import delimited_frame
from pgmm.features.tables.files import read_dyads
from pgmm.features.tables.pairs import read_pairs


def read(tmp_path, content, header=None, **columns):
    (path := tmp_path / "pairs.csv").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return cells(read_dyads(path, Layout(Columns(**columns), header)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        BODY,
        f"x,y,count\n{BODY}",
        f"Who,What,How often\n{BODY}",
        f"\n\nX, Y, COUNT\n{BODY.replace(',', ', ')},,\n",
        "x;y;count\n" + BODY.replace(",", ";").replace(".", ","),
        BODY.replace(",", ";").replace(".", ","),
        BODY.replace(",", "\t").replace("\n", "\r\n"),
        BODY.replace(",", "  ").replace("\n", "\r"),
        BODY.replace("\n", ",,\n").strip(),
        '"007","NA","3"\n"7","café","1.5"\n"7","null","1e0"\n"7","NA","0"',
        "n,doc_id,word\n3,007,NA\n1.5,7,café\n1,7,null",
        "count,Y,X\n3,NA,007\n1.5,café,7\n1,null,7",
        f"0,1,2\n{BODY}",
        f"word,context,n\n{BODY}",
        f"item,user,n\n{BODY}",
        ",x,y,count\n0,007,NA,3\n1,7,café,1.5\n2,7,null,1",
        *(f"x,y,count\n{BODY}".encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        gzip.compress(BODY.encode(), mtime=0),
    ],
    ids=lambda content: ascii(content[:20]),
)
def test_each_form_gives_the_clean_table(tmp_path, content):
    assert read(tmp_path, content) == CLEAN


@pytest.mark.parametrize("inside", ";\t| ")
def test_a_separator_inside_every_label_does_not_mislead(tmp_path, inside):
    assert read(tmp_path, "x,y\n" + f"a{inside}b,c\n" * 99) == {(f"a{inside}b", "c"): 99}


def test_lines_are_not_swallowed_by_quotes_or_taken_for_a_header(tmp_path):
    tokens = 'doc\tword\nd\t"\nd\t"Hi" there\nd\t"\n'
    assert read(tmp_path, tokens) == {("d", '"'): 2, ("d", '"Hi" there'): 1}
    assert read(tmp_path, '"doc"\t"word"\n"d"\t"a\t""b"""') == {("d", 'a\t"b"'): 1}
    with pytest.warns(PgmmWarning, match="line 2: a quoted label runs over"):
        read(tmp_path, 'x,y\nd,"\nd,hi\nd,"\n')
    assert read(tmp_path, "x\ty\t5\n") == {("x", "y"): 5}
    assert read(tmp_path, "1::2::3\n") == {("1", "2"): 3}


@pytest.mark.parametrize("name", ["timestamp", "created_at", "ts", "order_id", "Year"])
def test_times_and_ids_are_not_counts(tmp_path, name):
    with pytest.warns(PgmmWarning, match="went unused"):
        assert read(tmp_path, f"user,item,{name}\na,b,1999\n") == {("a", "b"): 1}


def test_columns_can_be_chosen_and_what_is_skipped_is_reported(tmp_path):
    ratings = "userId,movieId,rating,timestamp\n1,5,4,999\n1,5,2,998\n"
    with pytest.warns(PgmmWarning, match="rating, timestamp went unused"):
        assert read(tmp_path, ratings) == {("1", "5"): 2}
    assert read(tmp_path, ratings, x="MOVIEID", y="1", count="rating") == {("5", "1"): 6}
    assert read(tmp_path, "a,b,word\na,b,other", header=False, count="none") == {("a", "b"): 2}
    with pytest.warns(PgmmWarning, match="note went unused"):
        assert read(tmp_path, "x,y,note\na,b,checked") == {("a", "b"): 1}
    assert read(tmp_path, "x;y;n\na;b;1.125\na;b;0.5") == {("a", "b"): 1.625}
    with pytest.warns(PgmmWarning, match="starts at line 3"):
        assert read(tmp_path, f"Export,,\nby me, today\nx,y,count\n{BODY}") == CLEAN


def test_a_first_line_of_plain_words_is_judged_by_the_rest_and_never_silently(tmp_path):
    body = "ann,fig\nbob,fig\nann,pear\n" * 4
    expected = {("ann", "fig"): 4, ("bob", "fig"): 4, ("ann", "pear"): 4}
    assert read(tmp_path, body) == expected
    with pytest.warns(PgmmWarning, match="--no-header"):
        assert read(tmp_path, f"person,fruit\n{body}") == expected
    with pytest.warns(PgmmWarning, match="a pair; else give --header"):
        assert len(read(tmp_path, "ann,fig\nbob,pear")) == 2
    assert len(read(tmp_path, f"person,fruit\n{body}", header=False)) == 4


MARKET = "%%MatrixMarket matrix coordinate integer general\n% note\n2 2 2\n1 1 1\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y,count\na,b,1\n\na,c,-2\n", "line 4: the count '-2' is negative"),
        ('x,y,count\n"a\nb",b,1\na,c,many\n', "line 4: the count 'many'"),
        ("a,b,many\na,c,1\n", "line 1: the count 'many'"),
        ("a,b,-1\nc,d,1\n", "line 1: the count '-1'"),
        *(
            (f"x;y;count\na;b;{cell}", "line 2: the count")
            for cell in ("nan", "inf", "1e99", "1,234", "")
        ),
        ("x;y;count\na;b;2\na;c;1.200\n", "line 3: the count '1.200' could be thousands"),
        ("x\ty\tn\na\tb\t1.200\na\tc\t0,5\n", "line 2: the count '1.200' could be thousands"),
        ("x,y,count\na,,1\n", "line 2: has no y"),
        ("x,y,count\na,b,c,1\n", "line 2: 4 cells"),
        ('x,y\na,"b\nc,d\n', "line 2: a quote"),
        ("x,y,count\n", "no pairs"),
        ("", "empty"),
        ("a\nb\n", "only one column"),
        (",p,q\na,1,2\na,3,4\n", "looks like a matrix.*--wide"),
        (",p,q\n0,1,2\n1,3,4\n", "--long or --wide"),
        (",p,q\na,1,-2\nb,3,4\n", "line 2: the count '-2'"),
        ("x,y\na," + "b" * 200_000, "line 2: a cell has over"),
        (b"PK\x03\x04\x00\x00", "not a workbook"),
        (b"PAR1\x15\x00", "not a Parquet file"),
        ('x,y\na,"Heroes" (live)\n', "line 2: a quote"),
        (b"\x89PNG\x00\x00", "not a text file"),
        (b"\x1f\x8b\x08", "damaged gzip"),
        (f"{MARKET}2 2 -1\n", "line 5: the count '-1'"),
        (f"{MARKET}2 2 2x\n", "line 5: the count '2x'"),
        (f"{MARKET}3 2 1\n", "Line 5"),
        (MARKET, "not a Matrix Market"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"pairs.csv.*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize("form", [np.array, sparse.coo_array])
@pytest.mark.parametrize("counts", [[[0, 2, 0], [0, 0, 0], [1, 3, 0]], [[1, 0.5], [0.5, 0]]])
def test_matrix_market_keeps_its_shape_and_numbering(tmp_path, form, counts):
    mmwrite(tmp_path / "m.mtx", form(np.array(counts)))
    table = as_table(tmp_path / "m.mtx")
    assert table.counts.toarray().tolist() == counts and table.x_labels[0] == 1


def test_a_folder_is_documents_by_words(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "a.txt").write_text("The wing, the WING; 747 x-ray.")
    (tmp_path / "more/b").write_bytes("Cafe\u0301 किताब".encode("utf-16"))
    (tmp_path / "empty.txt").touch()
    (tmp_path / ".hidden").write_text("secret")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\x00")
    with pytest.warns(PgmmWarning, match="photo.png"):
        table, whole = as_table(tmp_path), read_dyads(tmp_path, Layout(kept_words=None))
    expected = {
        ("a.txt", "wing"): 2,
        ("a.txt", "ray"): 1,
        ("more/b", "café"): 1,
        ("more/b", "किताब"): 1,
    }
    assert cells(table) == expected and table.shape[0] == 3
    assert cells(whole) == expected | {("a.txt", "the"): 2}


def read_delimited(file, source, layout):
    return read_pairs(delimited_frame(file, source), layout)


labels = st.text("'=+-@\t\r\n,;\" a1.é", min_size=1, max_size=5).filter(lambda t: t == t.strip())


@pytest.mark.filterwarnings("ignore:.*runs over several lines")
@settings(max_examples=150)
@given(st.lists(labels, min_size=1, max_size=4))
@example(["-5", "=1+1", "'=1", "a;=b", "'-5"])
def test_written_labels_are_never_formulas_and_come_back_as_they_were(texts):
    file = io.StringIO(newline="")
    write_csv(pd.DataFrame({"x": texts, "y": texts[::-1], "count": 1}), file, raw=False)
    assert [*read_delimited(io.StringIO(file.getvalue(), newline=""), "it", Layout()).x] == texts
    written = read_delimited(io.StringIO(file.getvalue(), newline=""), "it", Layout(raw=True)).x
    for cell, text in zip(written, texts, strict=True):
        is_number = not np.isnan(pd.to_numeric(text, errors="coerce"))
        assert cell == text if is_number else cell[0] not in "=+-@"


@settings(max_examples=200)
@given(st.text('ab1,;\t "\n\r-.', max_size=30))
@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
def test_any_text_gives_counts_or_an_input_error(text):
    try:
        pairs = read_delimited(io.StringIO(text, newline=""), "it", Layout())
    except InputError as error:
        assert str(error).startswith("it")
    else:
        assert pairs.table().counts.sum() == pytest.approx(pairs.counts.sum())
