"""A small table, and the means to save and read it in any form."""

import io

import openpyxl

from pgmm.features import as_table
from pgmm.features.tables.columns import Layout
from pgmm.features.tables.files import read_dyads

BODY = "007,NA,2\n7,café,1.5\n7,null,1\n007,NA,1\n"


CLEAN = {("007", "NA"): 3, ("7", "café"): 1.5, ("7", "null"): 1}


def cells(data):
    x, y, counts, _ = as_table(data).pairs()
    return dict(zip(zip(x, y, strict=True), counts, strict=True))


def read(tmp_path, content, **layout):
    (path := tmp_path / "table").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return cells(read_dyads(path, Layout(**layout)))


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()
