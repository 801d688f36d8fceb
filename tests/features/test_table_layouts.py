"""Layouts that could be mistaken for one another: each is read rightly, or the doubt is named."""

import pytest
from readers import boxes_of
from table_samples import read

from pgmm import InputError, PgmmWarning
from pgmm.features.tables.columns import Columns

EYES = {("red", "blue"): 1, ("red", "brown"): 2, ("red", "green"): 3, ("fair", "blue"): 4}
HEAD, LINES = "blue,brown,green", "red,1,2,3\nfair,4,0,0\n"
ONE = {("a", "p"): 2}


@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f",,{HEAD}\n,red,1,2,3\n,fair,4,0,0", EYES),
        (f"SUM of n,eye,,\nhair,{HEAD}\n{LINES}", EYES),
        (f",{HEAD},Row Total\nred,1,2,3,6.01\nfair,4,0,0,4\nGesamtergebnis,5,2,3,10", EYES),
        ("Exported:,2024-01-05\nName,Fruit,Amount\na,p,2", ONE),
        ("Row ID,Order ID,Customer ID,Product ID,Quantity\n1,9,a,p,2", ONE),
        ("user_id,source,item_id,n\na,web,p,2", ONE),
        ("user,author,item,n\na,b,p,2", ONE),
        ("a;p;1,5\nb;q;2", {("a", "p"): 1.5, ("b", "q"): 2}),
        ("x;y;n\na;p;0,333\na;p;1,667", ONE),
        ("a,03454510X\nb,015506122\n", {("a", "03454510X"): 1, ("b", "015506122"): 1}),
    ],
)
def test_it_is_read_as_a_person_would(tmp_path, content, expected):
    assert read(tmp_path, content) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "options", "doubt"),
    [
        ("country,2019,2020\nFR,1,2\nDE,4,5", {}, "--wide"),
        ("user,song,rating,votes\n1,20,4,9\n2,21,5,9", {}, "read as pairs"),
        ("who,track,plays,a,b,c,d\n1,20,4,0,0,0,0\n2,21,5,0,0,0,0", {}, "read as pairs"),
        ("shop,Madrid,Paris\nA,1,2\nB,4,5", {}, "--wide"),
        ("store,fig,pear\n101,1,2\n102,4,5", {"wide": True}, "'store' was read as counts"),
        (",Total,p,q\na,3,1,2\nb,9,4,5", {}, "column 'Total' is read as counts"),
        (",p,q\nTotal,5,7\na,1,2\nb,4,5", {}, "line 'Total' is read as counts"),
    ],
)
def test_a_guess_comes_with_a_warning(tmp_path, content, options, doubt):
    with pytest.warns(PgmmWarning, match=doubt):
        read(tmp_path, content, **options)


@pytest.mark.parametrize(
    ("content", "remedy", "options"),
    [
        (",who,film,stars\n3,10,20,4\n7,11,21,5", "--long or --wide", {"wide": False}),
        ("a,p,1260759144\na,q,1260759179", "--count none", {"columns": Columns(count="none")}),
        ("x,y,day\na,p,20240101\na,q,20240102", "--count day", {"columns": Columns(count="day")}),
    ],
)
def test_a_worse_doubt_stops_the_run_until_it_is_settled(tmp_path, content, remedy, options):
    with pytest.raises(InputError, match=remedy):
        read(tmp_path, content)
    assert len(read(tmp_path, content, **options)) == 2


def test_a_models_columns_are_found_in_any_case_and_order(tmp_path):
    usual = Columns(usual=("user", "item", "times"))
    assert read(tmp_path, "Item,Times,USER\np,2,a", columns=usual) == ONE


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_boxes_are_read_from_a_spreadsheets_export(tmp_path, encoding):
    (tmp_path / "boxes").write_text("image;x0;y0;x1;y1\njosé.jpg;1,5;2;3;4", encoding)
    assert boxes_of(tmp_path / "boxes", ["photos/josé.jpg"]) == [(1.5, 2, 3, 4)]
