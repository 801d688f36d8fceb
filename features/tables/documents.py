"""A folder of plain text as documents × words."""

import os
import re
import warnings
from collections import Counter
from unicodedata import category, normalize

from scipy import sparse

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.files import PathName, files_under
from pgmm.features.tables.table import Table
from pgmm.features.tables.text import read_text


def read_documents(folder: str, kept_words: frozenset[str] | None = frozenset()) -> Table:
    """A row for each file under the folder, named by its path there.

    English stop words are dropped, other than ``kept_words``; ``None`` keeps them all.
    """
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    dropped = frozenset() if kept_words is None else ENGLISH_STOP_WORDS - kept_words
    texts = folder_texts(folder).items()
    bags = {name: Counter(w for w in words(text) if w not in dropped) for name, text in texts}
    if not any(bags.values()):
        raise InputError(
            f"{folder}: has no words; give a folder with a text file for each document"
        )
    vectoriser = DictVectorizer()
    counts = sparse.csr_array(vectoriser.fit_transform([*bags.values()]))
    return Table(counts, [*bags], vectoriser.feature_names_)


def folder_texts(folder: str) -> dict[str, str]:
    """By each file's path in the folder."""
    texts = {}
    for path in sorted(files_under(folder)):
        try:
            if (text := read_text(path)).startswith("%PDF"):
                raise InputError(f"{path}: is not plain text")
        except InputError as error:
            warnings.warn(f"{error}; skipped", PgmmWarning, stacklevel=2)
            continue
        texts[os.path.relpath(path, folder).replace(os.sep, "/")] = text
    return texts


def is_document(path: PathName) -> bool:
    """Whether there is a file that would be read as one."""
    try:
        return os.path.isfile(path) and bool(read_text(path))
    except InputError:
        return False


def words(text: str) -> list[str]:
    """Runs of two or more letters, with any marks on them, in lower case."""
    text = normalize("NFKC", text).lower()
    marks = "".join(c for c in set(text) if category(c).startswith("M"))
    return re.findall(rf"(?:[^\W\d_]{'|' * bool(marks)}{'|'.join(marks)}){{2,}}", text)
