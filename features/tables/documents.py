"""A folder of plain text as documents × words."""

import os
from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

import regex
from scipy import sparse

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm.features.tables.table import Table
from pgmm.features.tables.text import read_text, warn

# Letters with their marks, and what binds them in Persian, Sinhala, Hebrew, Catalan and Ukrainian.
BINDING = r"[\u200c\u200d\u180e\u05f3\u05f4]|(?<=l)\xb7(?=l)|(?<=\p{Cyrl})['\u2019](?=\p{Cyrl})"
WORD = regex.compile(
    rf"[\p{{L}}\p{{Nl}}](?:[\p{{L}}\p{{Nl}}\p{{M}}]++|(?:{BINDING})(?=[\p{{L}}\p{{M}}]))*+"
)
UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}])|\p{Line_Break=Complex_Context}")  # as Thai is


def read_documents(
    folder: str, kept_words: frozenset[str] | None = frozenset(), encoding: str | None = None
) -> Table:
    """A row for each file under the folder, named by its path there.

    English stop words are dropped, other than ``kept_words``; ``None`` keeps them all.
    """
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    dropped = frozenset() if kept_words is None else ENGLISH_STOP_WORDS - kept_words
    texts = folder_texts(folder, encoding).items()
    bags = {name: Counter(w for w in words(text) if w not in dropped) for name, text in texts}
    if not any(bags.values()):
        raise InputError(f"{folder}: has no words; give a text file for each document")
    hint_at_clauses(bags.values())
    counts = sparse.csr_array((vectoriser := DictVectorizer()).fit_transform([*bags.values()]))
    return Table(counts, [*bags], vectoriser.feature_names_)


def folder_texts(folder: str, encoding: str | None) -> dict[str, str]:
    """By each file's path in the folder."""
    texts = {}
    for path in sorted(files_under(folder)):
        try:
            if (text := read_text(path, encoding)).startswith("%PDF"):
                raise InputError(f"{path}: is not plain text")
            texts[os.path.relpath(path, folder).replace(os.sep, "/")] = text
        except InputError as error:
            warn(f"{error}; skipped")
    return texts


def is_document(path: PathName) -> bool:
    """Whether there is a file that would be read as one."""
    try:
        return os.path.isfile(path) and bool(read_text(path))
    except InputError:
        return False


def words(text: str) -> list[str]:
    """Runs of letters in lower case, but for a lone a to z, which is seldom a word."""
    found = WORD.findall(normalize("NFKC", text).lower().replace("\xad", ""))
    return [word for word in found if len(word) > 1 or not word.isascii()]


def hint_at_clauses(bags: Iterable[Iterable[str]]) -> None:
    """Warn if a fifth of the words in scripts without spaces are too long to be words."""
    foreign = (word for bag in bags for word in bag if not word.isascii() and " " not in word)
    found = [*filter(None, map(UNSPACED.search, foreign))]
    long = [each.string for each in found if len(each.string) > (4 if each[1] else 15)]
    if 5 * len(long) > len(found):
        warn(
            f"text without spaces, such as {long[0][:20]!r}, counts as one word; put spaces between "
            "its words first, as jieba does for Chinese, fugashi for Japanese and PyThaiNLP for Thai"
        )
