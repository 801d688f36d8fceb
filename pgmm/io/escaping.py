"""Labels and file names as text that is safe to show."""

from unicodedata import category

JOINERS = "\u200c\u200d"  # which Persian, Indic scripts and emoji need


def visible(label: object) -> str:
    """With control characters, and bytes that are not text, as escapes."""
    return "".join(
        c if c.isprintable() or c in JOINERS or category(c) == "Zs" else ascii(c)[1:-1]
        for c in str(label)
    )
