"""Every reader of tables behind one call, with a clean file for each and what that file says."""

import warnings
from typing import NamedTuple

from table_samples import cells

from pgmm import PgmmWarning, Text
from pgmm.dyads.preprocessor import Preprocessor
from pgmm.features import as_table
from pgmm.features.tables.columns import Columns, Layout
from pgmm.labels.matching import match_labels
from pgmm.labels.reading import read_labels


class Reader(NamedTuple):
    read: object
    clean: str
    expected: object


def through(preprocessor, **options):
    return lambda path, encoding: cells(
        preprocessor.read(path, Layout(**options, encoding=encoding))
    )


def covariates(path, encoding):
    layout = Layout(Columns(covariates=("town",)), encoding=encoding)
    table = as_table(Preprocessor().read(path, layout))
    return cells(table), table.covariates["town"].to_dict()


def labels(path, encoding):
    return [(each.image, each.name, each.box) for each in read_labels(path, encoding)]


def boxes(path, encoding):
    return boxes_of(path, ["in/café.jpg", "b.jpg", "image"], encoding)


def boxes_of(path, photos, encoding=None):
    """Those of ``--boxes``, for photos that need not exist."""
    found = match_labels(read_labels(path, encoding, "object"), photos, all_wanted=False)
    return [found[n][0].box if n in found else None for n in range(len(photos))]


PAIRS = {("ann", "café"): 2, ("ann", "tea"): 1, ("bob", "tea"): 3}
ONCE = dict.fromkeys(PAIRS, 1)
READERS = {
    "pairs": Reader(through(Preprocessor()), "user,item\nann,café\nann,tea\nbob,tea\n", ONCE),
    "counts": Reader(
        through(Preprocessor()), "who,what,often\nann,café,2\nann,tea,1\nbob,tea,3\n", PAIRS
    ),
    "wide": Reader(through(Preprocessor(), wide=True), "user,café,tea\nann,2,1\nbob,0,3\n", PAIRS),
    "text": Reader(
        through(Preprocessor(Text("body"))), "id,body\nann,café tea café\nbob,tea tea tea\n", PAIRS
    ),
    "baskets": Reader(
        through(Preprocessor(baskets=True)),
        "café,tea\ntea\n",
        {(1, "café"): 1, (1, "tea"): 1, (2, "tea"): 1},
    ),
    "covariates": Reader(
        covariates,
        "user,item,town\nann,café,Rome\nann,tea,Rome\nbob,tea,Oslo\n",
        (ONCE, {"ann": "Rome", "bob": "Oslo"}),
    ),
    "labels": Reader(
        labels,
        "image,label,x0,y0,x1,y1\ncafé.jpg,cat,1,2,3,4\nb.jpg,dog,5,6,7,8\n",
        [("café.jpg", "cat", (1, 2, 3, 4)), ("b.jpg", "dog", (5, 6, 7, 8))],
    ),
    "boxes": Reader(
        boxes,
        "image,x0,y0,x1,y1\ncafé.jpg,1,2,3,4\nb.jpg,5,6,7,8\n",
        [(1, 2, 3, 4), (5, 6, 7, 8), None],
    ),
}


def read_with(name, folder, content, encoding=None):
    """What a reader makes of the content, whatever it warns of."""
    (path := folder / "table").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PgmmWarning)
        return READERS[name].read(path, encoding)
