"""What holds for every reader of tables: variants, encodings, round trips and damage."""

import csv
import gzip
import io
import math
import os
from collections import Counter

import pytest
import typer
from commands import UNTUNED, run_command
from fuzzing import read_or_refused, some_are_read
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import DATA
from readers import READERS, boxes_of, read_with
from table_samples import cells

import pgmm
from pgmm import InputError
from pgmm.cli.main import app
from pgmm.features import as_table
from pgmm.features.tables import text as texts
from pgmm.features.tables.delimited import delimited_frame
from pgmm.labels.reading import read_labels

FUZZ = int(os.environ.get("PGMM_FUZZ", 60))
TOPS = [
    "",
    "Sales by shop\n\n",
    "Report,2024\n",
    "Exported:,2024-01-05\nSource: the till\n\n",
    "# written by a script, version 2\n",
]


def saved(rows, separator=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    csv.writer(
        file := io.StringIO(), delimiter=separator, lineterminator=end, quoting=quoting
    ).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=60)
@given(
    top=st.sampled_from(TOPS),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    habits=st.sets(st.sampled_from(["sep", "quotes", "repeat", "padding", "fence", "gzip"])),
)
def test_any_mix_of_habits_reads_like_the_clean_file(
    tmp_path_factory, name, top, separator, end, encoding, habits
):
    rows = [line.split(",") for line in READERS[name].clean.splitlines()]
    if "repeat" in habits and name != "baskets":
        rows.insert(2, rows[0])
    rows = [line.split(",") if line else [] for line in top.splitlines()] + rows
    if "padding" in habits:
        rows = [row + [""] * (8 - len(row)) for row in [*rows, []]]
    text = saved(rows, separator, end, csv.QUOTE_ALL if "quotes" in habits else csv.QUOTE_MINIMAL)
    if "sep" in habits:
        text = f"sep={separator}{end}{text}"
    elif "fence" in habits:
        text = f"```csv{end}{text}```{end}"
    content = (gzip.compress if "gzip" in habits else bytes)(text.encode(encoding))
    assert read_with(name, tmp_path_factory.getbasetemp(), content) == READERS[name].expected


@pytest.mark.parametrize("name", READERS)
def test_an_encoding_that_is_given_is_used_and_a_wrong_one_is_named(name, tmp_path):
    _, clean, expected = READERS[name]
    for encoding in "mac_roman", "cp850", "utf-16-le", "utf-32":
        assert read_with(name, tmp_path, clean.encode(encoding), encoding) == expected
    assert read_with(name, tmp_path, clean.encode("utf-8-sig"), "utf-8") == expected
    for wrong in "utf-8", "klingon", "hex":
        with pytest.raises(InputError, match=f"table: is not {wrong}.*--encoding"):
            read_with(name, tmp_path, clean.encode("cp1252"), wrong)


WESTERN = bytes(range(128, 256)).decode("cp1252", "ignore")


@settings(max_examples=200)
@given(
    st.lists(st.text(WESTERN + "abc\x1b", max_size=3), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "BM", "ID3", "GIF89a", "<?xml encoding='latin-1'?>", "a\n" * 600_000]),
)
def test_the_usual_encodings_need_no_option_wherever_the_first_accent_is(
    tmp_path_factory, words, encoding, start
):
    text = start + "".join(f"user,it{word}em\n" for word in words)
    content = text.encode(encoding)
    if encoding == "cp1252" and "\ufffd" not in content.decode(errors="replace"):
        return  # these bytes are UTF-8 too
    (path := tmp_path_factory.getbasetemp() / "accents").write_bytes(content)
    assert texts.read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_is_read_without_a_complaint(encoding, tmp_path, caplog):
    (tmp_path / "empty").write_bytes("".encode(encoding))
    assert texts.read_text(tmp_path / "empty") == "" and not caplog.records


def test_bytes_that_could_be_utf_8_do_not_settle_the_encoding_of_later_lines(tmp_path):
    text = "CAFÉ”,tea\n" + "a,b\n" * 300_000 + "café,tea\n"
    (tmp_path / "late").write_bytes(text.encode("cp1252"))
    assert texts.read_text(tmp_path / "late") == text


def test_every_command_that_reads_text_takes_an_encoding():
    commands = typer.main.get_command(app).commands
    commands = commands | commands["dyads"].commands
    names = "fit score predict assign recommend report diagnose learn discover evaluate export"
    for name in names.split():
        assert "encoding" in [each.name for each in commands[name].params], name


def test_the_encoding_reaches_tables_documents_stop_words_and_later_files(tmp_path):
    (path := tmp_path / "t.csv").write_text("user,item\nаня,чай\nборя,сок\n", "cp1251")  # noqa: RUF001
    model, options = tmp_path / "m", ("--encoding", "cp1251")
    run_command("dyads", "fit", path, "-o", model, "-k", 1, *UNTUNED, *options)
    assert "аня,чай,0.5" in run_command("dyads", "predict", model, path, *options).stdout
    assert pgmm.load(model).set_params(encoding="cp1251").evaluate(path)["unseen"] == 0
    fitted = pgmm.AspectModel(1, beta=1, smoothing=1, encoding="cp1251").fit(path)
    assert cells(fitted.dyads_.table()) == cells(as_table(path, encoding="cp1251"))
    assert [*fitted.y_labels_] == ["сок", "чай"]
    (folder := tmp_path / "texts").mkdir()
    (folder / "a").write_text("чай или мёд", "cp1251")
    (stop := tmp_path / "stop").write_text("или", "cp1251")
    run_command("dyads", "fit", folder, "-o", model, "-k", 1, "--stop-words", stop, *options)
    assert [*pgmm.load(model).y_labels_] == ["мёд", "чай"]


@pytest.mark.parametrize(
    "command",
    [
        "evaluate {grammar} {photo} --truth {file}",
        "evaluate {grammar} --positives {photo} --negatives {photo} --boxes {file}",
        "discover {photo} -o {out} --labels {file}",
        "learn {photo} -o {out} --labels {file}",
        "export {file} -o {out}",
    ],
)
def test_the_encoding_reaches_labels_boxes_and_findings(command, tmp_path):
    files = {name: tmp_path / name for name in ("photo", "file", "out")}
    files["photo"].touch(), files["file"].write_bytes(b"caf\xe9")
    words = [w.format(**files, grammar=DATA / "grammar-format-3.pgmm") for w in command.split()]
    assert "file: is not ascii" in run_command(*words, "--encoding", "ascii").stderr


def test_boxes_find_photos_whose_names_are_listed_as_their_own_bytes(tmp_path):
    names = b"caf\xe9.jpg", "thé.jpg".encode()
    (tmp_path / "b").write_bytes(
        b"image,x0,y0,x1,y1\n" + b"".join(n + b",1,2,3,4\n" for n in names)
    )
    assert boxes_of(tmp_path / "b", [*map(os.fsdecode, names)]) == [(1, 2, 3, 4)] * 2


def test_a_covariate_is_one_value_however_its_accents_are_composed(tmp_path):
    content = "user,item,town\nann,tea,Ume\xe5\nann,jam,Umea\u030a\n"
    assert read_with("covariates", tmp_path, content)[1] == {"ann": "Ume\xe5"}


def test_too_much_label_text_stops_a_fit_at_once_and_no_other_reading(tmp_path, monkeypatch):
    monkeypatch.setattr("pgmm.features.tables.table.MOST_LABEL_TEXT", 1000)
    content = "user,item,count\n" + "".join(f"user{n},tea,1\n" for n in range(200))
    (path := tmp_path / "t.csv").write_text(content)
    assert as_table(path).shape == (200, 1)
    path.write_text(content + "never,reached,many\n")
    with pytest.raises(InputError, match=r"t\.csv: its labels hold over"):
        pgmm.AspectModel(1).fit(path)
    assert "its labels hold over" in run_command("dyads", "fit", path, "-o", tmp_path / "m").stderr


def test_a_read_that_ends_does_not_cut_short_the_long_cells_of_another():
    def begun(last):
        records = iter(delimited_frame(io.StringIO(f"a\n{last}\n"), "it", lambda _: ",").records)
        assert next(records) == (1, ["a"])
        return records

    usual = csv.field_size_limit(131_072)
    try:
        first, second = begun("b"), begun(long := "c" * 200_000)
        assert [*first, *second] == [(2, ["b"]), (2, [long])]
    finally:
        csv.field_size_limit(usual)


def test_a_quote_left_open_is_refused_at_its_line_and_before_the_end(tmp_path):
    with pytest.raises(InputError, match="line 2: a cell has over 131,072 characters"):
        read_with("pairs", tmp_path, 'x,y\na,"b\n' + ("c" * 999 + ",d\n") * 17_000)


LABEL = st.text('ab ,;|"é語#', min_size=1, max_size=4).map(lambda own: f"k{own}z")


@settings(max_examples=100)
@given(
    st.lists(st.tuples(LABEL, LABEL, st.integers(1, 99)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, triples, separator):
    folder, expected = tmp_path_factory.getbasetemp(), Counter()
    for x, y, count in triples:
        expected[x, y] += count
    assert read_with("pairs", folder, saved([["x", "y", "n"], *triples], separator)) == expected
    xs, ys = (sorted({pair[side] for pair in expected}) for side in range(2))
    wide = [["x", *ys], *([x, *(expected[x, y] for y in ys)] for x in xs)]
    assert read_with("wide", folder, f"sep={separator}\n" + saved(wide, separator)) == expected


PIECES = [*',;\t| "\n\r#\0-.1aé', "sep=", "```", "\ufeff", "image", "x0", "user", "item", "body"]
PIECES += ["Total", "1e999", "nan", "\n\n", "[", "'=", "town", "id", "Item 1", "::"]


@st.composite
def damaged(draw, text, pieces):
    for _ in range(draw(st.integers(1, 4))):
        first, length = draw(st.integers(0, len(text))), draw(st.sampled_from([0, 1, 2, 5, 30]))
        added = draw(st.lists(st.sampled_from(pieces), max_size=4))
        text = text[:first] + "".join(added) + text[first + length :]
    return text


@pytest.mark.parametrize("name", READERS)
@some_are_read
@settings(max_examples=FUZZ)
@given(st.data())
def test_damage_gives_a_result_or_an_input_error(tmp_path_factory, name, data):
    text = data.draw(damaged(READERS[name].clean, PIECES))
    with read_or_refused("; ", "table"):  # a remedy, or the file
        assert read_with(name, tmp_path_factory.getbasetemp(), text) is not None


NOTES = {
    "a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.4 0.1 0.4 0.5\n",
    "a.json": '{"images":[{"id":1,"file_name":"a"}],"categories":[{"id":1,"name":"b"}],'
    '"annotations":[{"image_id":1,"category_id":1,"bbox":[1,2,3,4]}]}',
    "a.xml": "<annotation><object><name>b</name><bndbox><xmin>1</xmin><ymin>2</ymin>"
    "<xmax>3</xmax><ymax>4</ymax></bndbox></object></annotation>",
}


@pytest.mark.filterwarnings("ignore::pgmm.PgmmWarning")
@pytest.mark.parametrize("name", NOTES)
@some_are_read
@settings(max_examples=FUZZ)
@given(st.data())
def test_damaged_yolo_coco_and_voc_give_finite_boxes_or_an_input_error(
    tmp_path_factory, name, data
):
    pieces = [*' \n-.01,"', "nan", "inf", "e999", "9" * 400, "null", "[]"]
    (folder := tmp_path_factory.getbasetemp() / f"notes-{name}").mkdir(exist_ok=True)
    (folder / name).write_text(data.draw(damaged(NOTES[name], pieces)))
    with read_or_refused(name):
        boxes = [label.box for label in read_labels(folder) if label.box]
        assert all(math.isfinite(side) for box in boxes for side in box)


def test_a_number_too_large_for_a_float_is_an_input_error(tmp_path):
    (path := tmp_path / "a.json").write_text(NOTES["a.json"].replace("[1,", f"[{10**400},"))
    with pytest.raises(InputError, match=r"a\.json: is not COCO JSON.*too large"):
        read_labels(path)
