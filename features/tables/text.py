"""Reading text files, and labels that a spreadsheet would run as formulas."""

import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf
from typing import IO, Any, TextIO

from pgmm._runtime.errors import InputError
from pgmm._runtime.files import PathName
from pgmm._runtime.limits import check_memory

STANDARD_INPUT = "-"
BLOCK = 2**20
MOST_BYTES = 2**28  # of a file that is read whole
LONGEST_LINE, MOST_LINES = 2**24, 200_000_000
BYTES_FOR_A_LINE = 80  # at the peak of reading a table
FORMULA = re.compile(r"'*[=+\-@\t\r]")
NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
SHAPES = bytes.maketrans(b"\t;|23456789", b",,,11111111")
ENCODINGS = "utf-8", "latin-1"  # in turn, unless a byte order mark names another
SUPERSETS = {"latin-1": "cp1252"}  # as browsers read it
BINARY = "is not a text file; save it as UTF-8, or give --encoding"
BYTES_TO_DECODE = 3  # of memory, for each of a file's


@contextmanager
def opened(path: PathName) -> Iterator[io.BufferedReader]:
    """A file or standard input, unpacked if it is gzip, that can be read more than once."""
    name = os.fspath(path)
    try:
        with ExitStack() as stack:
            file: Any = name != STANDARD_INPUT and stack.enter_context(open(name, "rb"))
            if not (file and file.seekable()):
                pipe, file = file or sys.stdin.buffer, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = gzip.GzipFile(fileobj=file, mode="rb")
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: damaged gzip ({error}); pack it again") from error
    except OSError as error:
        raise InputError(f"{name}: cannot be opened ({error.strerror}); check the path") from error


def read_text(path: PathName, encoding: str | None = None, most: float = MOST_BYTES) -> str:
    """The whole of a text file of up to ``most`` bytes, whose lines may have any length."""
    with opened(path) as file, as_text(file, os.fspath(path), encoding, most, inf) as text:
        return text.read().removeprefix("\ufeff")


def as_text(
    file: IO[bytes],
    source: str,
    encoding: str | None = None,
    most: float = inf,
    longest: float | None = None,
) -> TextIO:
    """Decode a file in ``encoding``, or else in the first of the usual ones that fits all of it.

    It is refused if it has over ``most`` bytes, or a line has over ``longest``.
    """
    _check_size(file, source, most, longest or LONGEST_LINE)
    file.seek(0)
    name = encoding or _likeliest_encoding(file)
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, name, "strict" if encoding else "surrogateescape", "")
        if any("\0" in block for block in iter(partial(text.read, BLOCK), "")):
            raise InputError(f"{source}: {BINARY}")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{source}: is not {name} ({error}); give its --encoding") from error
    text.seek(0)
    return text


def _likeliest_encoding(file: IO[bytes]) -> str:
    from bs4.dammit import UnicodeDammit

    content = file.read().ljust(8)  # of a file without text, the library would log a complaint
    name = str(UnicodeDammit(content, user_encodings=ENCODINGS).original_encoding)
    return SUPERSETS.get(name, name)


def _check_size(file: IO[bytes], source: str, most: float, longest: float) -> None:
    lines = 0
    while block := file.read(BLOCK) + file.readline(LONGEST_LINE):
        if bytes(8) in block:  # in no encoding of text; it spares reading a film to its end
            raise InputError(f"{source}: {BINARY}")
        lines += block.count(b"\n") or block.count(b"\r")
        if len(block) - max(block.rfind(end, 0, -2) for end in b"\r\n") > longest:
            line = lines + (block[-1:] != b"\n")
            raise InputError(f"{source}, line {line}: is over {LONGEST_LINE >> 20} MB; divide it")
        if file.tell() > most:
            raise InputError(f"{source}: has over {most / 2**20:g} MB of text; divide it")
        check_line_count(lines, source)
        check_memory(BYTES_TO_DECODE * file.tell(), f"{source}: its text", "divide it into parts")


def check_cell_count(file: IO[Any], source: str) -> None:
    """Refuse a wide table before it is read, if too many cells have a digit other than 0."""
    place, cells = file.tell(), file.seek(0)
    while block := file.read(BLOCK):
        check_line_count(cells := cells + block.translate(SHAPES, b'\0 "0.').count(b",1"), source)
    file.seek(place)


def check_line_count(lines: int, source: str) -> None:
    """Refuse a table of so many lines or cells, if they are too many."""
    remedy = "add up repeated pairs, or give a part of them"
    if lines > MOST_LINES:
        raise InputError(f"{source}: has over {MOST_LINES:,} entries; {remedy}")
    check_memory(BYTES_FOR_A_LINE * lines, f"{source}: its {lines:,} entries or more", remedy)


def guard(label: str) -> str:
    """Put an apostrophe before a formula, and before text that ``unguard`` would shorten."""
    return f"'{label}" if FORMULA.match(label) and not NUMBER.fullmatch(label) else label


def unguard(cell: str) -> str:
    """Undo ``guard``."""
    return cell[1:] if cell.startswith("'") and guard(cell[1:]) == cell else cell
