"""Labels and file names as text that is safe to show."""

from unicodedata import bidirectional, category

# Joiners, which Persian, Indic scripts and emoji need, and the marks of direction.
KEPT = "\u200c\u200d\u200e\u200f\u061c"
# Hints for breaking lines, and embeddings, which would reach beyond a text that is cut short.
DROPPED = dict.fromkeys(map(ord, "\xad\u200b\u2060\u202a\u202b\u202c\u2066\u2067\u2068\u2069"))


def visible(label: object) -> str:
    """With control characters, and bytes that are not text, as escapes."""
    return "".join(
        c if c.isprintable() or c in KEPT or category(c) == "Zs" else ascii(c)[1:-1]
        for c in str(label).translate(DROPPED)
    )


def direction(text: str) -> str:
    """``"rtl"`` if most of its letters are written from right to left, whichever comes first."""
    kinds = [*map(bidirectional, text)]
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


def isolated_text(text: str) -> str:
    """For a drawing: such that neither it nor what stands beside it changes the other's order."""
    if not {"R", "AL"} & {*map(bidirectional, text)}:
        return text
    return ("\u2067" if direction(text) == "rtl" else "\u2066") + text + "\u2069"
