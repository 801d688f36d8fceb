"""The texts of a folder, and the words of a text."""

import os
from collections import Counter
from unicodedata import normalize

import regex

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName, files_under
from pgmm.features.tables.frame import warn
from pgmm.features.tables.text import read_text

# Letters with their marks, and what binds them in Persian, Sinhala, Hebrew, Catalan and Ukrainian.
BINDING = r"[\u200c\u200d\u180e\u05f3\u05f4]|(?<=l)\xb7(?=l)|(?<=\p{Cyrl})['\u2019](?=\p{Cyrl})"
BINDING += r"|(?<=n)'(?=t\b)"  # an English negation is one word
CLITIC = regex.compile(r"(?<=\p{L})['\u2019](?:s|d|m|re|ve|ll)\b")  # of English
NEGATED = "ai are ca could did does do had has have is might must need sha should was were wo would"
WORD = regex.compile(rf"[\p{{L}}\p{{Nl}}](?:(?:{BINDING})?[\p{{L}}\p{{Nl}}\p{{M}}]++)*+")
UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}])|\p{Line_Break=Complex_Context}")  # as Thai is


def folder_texts(folder: str, encoding: str | None) -> dict[str, str]:
    """The text of each document in a folder, by its path there."""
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


def english_stop_words() -> frozenset[str]:
    """scikit-learn's, with the negations such as "don't"."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS) | {f"{verb}n't" for verb in NEGATED.split()}


def words(text: str) -> list[str]:
    """Runs of letters in lower case, but for a lone a to z and the ends of "we've" or "it's"."""
    plain = normalize("NFKC", text).lower().replace("\xad", "").replace("n\u2019t", "n't")
    found = WORD.findall(CLITIC.sub("", plain))
    return [word for word in found if len(word) > 1 or not word.isascii()]


def hint_at_clauses(seen: Counter[str]) -> None:
    """Warn if a fifth of the words in scripts without spaces are too long to be words."""
    found = [each for each in map(UNSPACED.search, seen) if each and " " not in each.string]
    long = [each.string for each in found if len(each.string) > (4 if each[1] else 15)]
    if 5 * sum(seen[word] for word in long) > sum(seen[each.string] for each in found):
        remedy = "put spaces between its words with jieba, fugashi or PyThaiNLP"
        warn(f"text without spaces, such as {long[0][:20]!r}, counts as one word; {remedy}")
