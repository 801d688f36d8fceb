"""Names of files that come from people's text, and so must be made safe and distinct."""

import os
import re
from collections import Counter
from unicodedata import normalize

import regex

LONGEST = 200  # bytes
UNSAFE = regex.compile(r"[^\p{L}\p{M}\p{N}\u200c\u200d_\- ]+")  # scripts need marks and joiners
RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|classes)$", re.IGNORECASE)


class FileNames:
    """Gives out stems that differ on any file system, and stay in their folder."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses = Counter[str]()

    def __call__(self, text: str) -> str:
        stem = UNSAFE.sub("_", normalize("NFC", text)).strip("- ") or "_"
        stem = os.fsencode(stem)[:LONGEST].decode(errors="ignore")
        own = stem = stem + "_" * bool(RESERVED.match(stem))
        while own.casefold() in self._taken:
            self._uses[stem.casefold()] += 1
            own = f"{stem}-{self._uses[stem.casefold()] + 1}"
        self._taken.add(own.casefold())
        return own
