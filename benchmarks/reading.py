"""The readers: how soon each limit refuses, and how reading grows with the size.

python benchmarks/reading.py limits [WORD]     # writes up to 3 GB to a temporary folder
python benchmarks/reading.py growth [WORD]
"""

import gzip
import random
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path

from measuring import apart, timed

MILLION = 10**6
MARKET = "%%MatrixMarket matrix coordinate real general\n"


def repeated(path, block, times, top="", packed=False):
    encode = (lambda text: gzip.compress(text.encode())) if packed else str.encode
    with path.open("wb") as file:
        file.writelines([encode(top), *[encode(block)] * times])


def lines(path, rows):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{row}\n" for row in rows)


def pairs(size):
    """A user for every 20 lines, and an item for every 100."""
    pick = random.Random(0).randrange
    return ((f"u{pick(size // 20)}", f"i{pick(size // 100)}", 1 + pick(5)) for _ in range(size))


def pair_lines(size):
    return map("%s,%s,%d".__mod__, pairs(size))


def frame(size):
    import pandas as pd

    return pd.DataFrame(pairs(size), columns=["user", "item", "count"])


def workbook(path, rows):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(path)


def large_workbook(path):
    workbook(path, [["a", "b"]])
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet2.xml", "w", force_zip64=True) as sheet,
    ):
        sheet.writelines([b" " * 2**20] * 2049)


def long_parquet(path):
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    part = pa.table({side: pa.repeat(1, MILLION) for side in "xy"})
    with ParquetWriter(path, part.schema) as writer:
        for _ in range(201):
            writer.write_table(part)


def many_pairs(path, packed=False):
    repeated(path, "\n".join(pair_lines(100_000)) + "\n", 2001, "user,item,count\n", packed)


def many_cells(path):
    top = "x" + "".join(f",y{n}" for n in range(1000)) + "\n"
    repeated(path, ("a" + ",1" * 1000 + "\n") * 1000, 201, top)


def labelled(path, length):
    lines(path, (f"u{n:0{length - 1}},tea" for n in range(91 * MILLION // (length + 4))))


def distinct(path):
    lines(path, (f"x{n},y{n}" for n in range(100_000)))


def yolo(path, text):
    (path / "labels").mkdir(parents=True)
    lines(path / "labels" / "a.txt", ["0 .5 .5 .2 .2"])
    lines(path / "data.yaml", [text])


def aliases(path):
    levels = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12))
    yolo(path, "\n".join(["a0: &a0 [cat]", *levels, "names: *a12"]))


def packed(top, block):
    return lambda path: repeated(path, block * (MILLION // len(block)), 600, top, True)


# What is past the limit, how to make it, the options, and the words of the refusal.
LIMITS = {
    "A line of 8 GB, gzipped": (lambda p: repeated(p, "a" * 2**24, 500, "", True), "", "is over"),
    "A quote left open for 80 MB": (
        lambda p: repeated(p, "a,b\n" * MILLION, 20, 'a,"'),
        "",
        "cell",
    ),
    "A cell of 200,000 characters": (lambda p: lines(p, ["a," + "b" * 200_000]), "", "a cell has"),
    "200.1 million lines": (many_pairs, "", "entries"),
    "200.1 million lines, gzipped": (lambda p: many_pairs(p, True), "", "entries"),
    "201 million cells, wide": (many_cells, "--wide", "entries"),
    "201 million rows of Parquet": (long_parquet, "", "entries"),
    "Matrix Market, 10¹¹ entries": (lambda p: lines(p, [f"{MARKET}9 9 {10**11}"]), "", "entries"),
    "Matrix Market, 20 million rows": (
        lambda p: lines(p, [f"{MARKET}{20 * MILLION} 3 1", "1 1 1"]),
        "",
        "labels hold",
    ),
    "A document of 300 MB": (
        lambda p: p.mkdir() or repeated(p / "a.txt", "some words\n" * MILLION, 28),
        "",
        "256 MB",
    ),
    "A workbook of 2 GB unpacked": (large_workbook, "", "unpacks to"),
    "A workbook with a far cell": (
        lambda p: workbook(p, [["a", "b"], *[[]] * 99_999, [None] * 16_383 + [1]]),
        "",
        "reaches",
    ),
    "91 MB of labels of 1,000 characters": (lambda p: labelled(p, 1000), "", "labels hold"),
    "91 MB of labels of 36 characters": (lambda p: labelled(p, 36), "", "labels hold"),
    "100,000 classes": (distinct, "-k 100000", "4096"),
    "Over 2³¹ parameters": (distinct, "-k 9 --ensemble 9999", "parameters"),
    "Labels: 600 MB of JSON, gzipped": (packed('{"images": [', "{},"), "", "512 MB"),
    "Labels: 600 MB of XML, gzipped": (packed("<annotation>", "<a/>"), "", "512 MB"),
    "Labels: YAML whose aliases give 9¹² names": (aliases, "", "itself a list"),
    "Labels: 100 MB of YAML": (
        lambda p: yolo(p, "names:\n" + "- cat\n" * 17 * MILLION),
        "",
        "1 MB",
    ),
    "Findings: 600 MB, gzipped": (packed("", '{"image": "a", "error": "b"}\n'), "", "512 MB"),
}


def texts(size, length=50):
    """The vocabulary grows with the texts."""
    pick, letters = random.Random(0).randrange, str.maketrans("0123456789", "bcdfghjklm")
    words = [f"wo{n}".translate(letters) for n in range(size)]
    return (" ".join(words[pick(size)] for _ in range(length)) for _ in range(size))


def folder(path, contents, suffix):
    path.mkdir()
    for number, rows in enumerate(contents):
        lines(path / f"{number}.{suffix}", rows)


def wide(path, size):
    pick = random.Random(0).choice
    rows = (f"u{n}," + ",".join(pick("0012") for _ in range(500)) for n in range(size))
    lines(path, ["user," + ",".join(f"i{n}" for n in range(500)), *rows])


def market(path, size):
    entries = (f"{int(x[1:]) + 1} {int(y[1:]) + 1} {count}" for x, y, count in pairs(size))
    lines(path, [f"{MARKET}{size // 20} {size // 100} {size}", *entries])


def described(path, size):
    rows = (f"{x},{y},{count},{int(x[1:]) % 70}" for x, y, count in pairs(size))
    lines(path, ["user,item,count,age", *rows])


def boxes(path, size):
    lines(path, ["image,label,x0,y0,x1,y1", *(f"{n}.jpg,cat,1,2,30.5,40" for n in range(size))])


# The usual size, and how to make a file of any size.
GROWTH = {
    "Pairs": (200_000, lambda p, n: lines(p, pair_lines(n))),
    "Pairs with covariates": (200_000, described),
    "Parts of 10,000 pairs": (20, lambda p, n: folder(p, [[*pair_lines(10_000)]] * n, "csv")),
    "Parquet": (200_000, lambda p, n: frame(n).to_parquet(p)),
    "Workbook": (20_000, lambda p, n: workbook(p, pairs(n))),
    "Matrix Market": (200_000, market),
    "Wide, lines of 500": (1000, wide),
    "Texts of 50 words": (5000, lambda p, n: lines(p, ["body", *texts(n)])),
    "Documents of 200 words": (1000, lambda p, n: folder(p, zip(texts(n, 200)), "txt")),
    "Baskets of 10": (20_000, lambda p, n: lines(p, texts(n, 10))),
    "Labels": (20_000, boxes),
}


def make(name, path, *size):
    (GROWTH[name][1] if size else LIMITS[name][0])(path, *size)


def refuse(name, path):
    """The CPU seconds of the command, with its imports."""
    from PIL import Image
    from typer.testing import CliRunner

    from pgmm.cli.main import app

    _, options, cause = LIMITS[name]
    others = {"Labels": ["labels", path, path.parent], "Findings": ["export", path]}
    words = others.get(name.partition(":")[0], ["dyads", "fit", path])
    Image.new("RGB", (64, 64)).save(path.with_name("a.png"))
    done = CliRunner().invoke(app, [*map(str, words), "-o", f"{path}.m", *options.split()])
    if done.exit_code != 2 or cause not in done.stderr:
        raise RuntimeError(f"{name}: status {done.exit_code}, {done.stderr}")
    return time.process_time()


def read(name, path):
    """The CPU seconds of reading. Without a path, this only loads the libraries."""
    import pyarrow.parquet  # noqa: F401
    import sklearn.feature_extraction.text  # noqa: F401

    from pgmm import Text
    from pgmm.dyads.preprocessor import Preprocessor
    from pgmm.features import as_table
    from pgmm.features.tables.columns import Columns, Layout
    from pgmm.labels.reading import read_labels

    warnings.simplefilter("ignore")
    preprocessor = Preprocessor(
        Text("body") if "Texts" in name else None, baskets="Baskets" in name
    )
    layout = Layout(Columns(covariates=("age",) * ("covariates" in name)))
    own, start = {"Labels": read_labels}.get(name), time.process_time()
    if path:
        own(path) if own else as_table(preprocessor.read(path, layout))
    return time.process_time() - start


def measured(function, name, *size):
    """CPU seconds, wall seconds and peak MB. The file is made in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        apart(make, name, path := Path(scratch) / "table", *size)
        (seconds, peak), wall = timed(apart, function, name, path)
    return seconds, wall, 1000 * peak


def limits(word=""):
    print("| Input | CPU s | Wall s | Peak MB |\n|---|---|---|---|")
    for name in (name for name in LIMITS if word in name):
        print("| {} | {:.1f} | {:.1f} | {:.0f} |".format(name, *measured(refuse, name)), flush=True)


def growth(word=""):
    print("| Input | Size | CPU s | At ten times | MB | At ten times |\n|---|---|---|---|---|---|")
    idle = 1000 * apart(read, "", None)[1]
    for name, size in ((name, own[0]) for name, own in GROWTH.items() if word in name):
        small, large = (measured(read, name, n) for n in (size, 10 * size))
        figures = f"{small[0]:.2f} | {large[0]:.1f} | {small[2] - idle:.0f} | {large[2] - idle:.0f}"
        print(f"| {name} | {size:,} | {figures} |", flush=True)


if __name__ == "__main__":
    {"limits": limits, "growth": growth}[sys.argv[1]](*sys.argv[2:])
