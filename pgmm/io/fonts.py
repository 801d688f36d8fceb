"""Finding the installed fonts that a text needs."""

from functools import cache
from typing import NamedTuple

USUAL = "DejaVu Sans"  # which comes with matplotlib


class Font(NamedTuple):
    """An installed font, with the characters that it can draw."""

    name: str
    path: str
    characters: frozenset[int]

    def lacks(self, text: str) -> set[str]:
        """The letters of a text that it would draw as boxes."""
        return {c for c in text if c.isprintable() and ord(c) not in self.characters}


@cache
def usual_font() -> Font:
    """It has the Latin, Greek, Cyrillic, Arabic and Hebrew scripts."""
    from matplotlib import font_manager

    return _opened(str(font_manager.findfont(USUAL)))


@cache
def _other_fonts() -> list[Font]:
    from matplotlib import font_manager

    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        try:
            fonts.append(_opened(path))
        except (OSError, RuntimeError):
            continue
    return fonts


def _opened(path: str) -> Font:
    from matplotlib.ft2font import FT2Font

    face = FT2Font(path)
    return Font(face.family_name, path, frozenset(face.get_charmap() if face.scalable else ()))


def fonts_for(text: str) -> list[Font]:
    """The usual font, and then as few others as draw what it lacks, so far as any does."""
    fonts = [usual_font()]
    missing = fonts[0].lacks(text)
    while missing and _other_fonts():
        best = min(_other_fonts(), key=lambda font: len(font.lacks("".join(missing))))
        if (left := best.lacks("".join(missing))) == missing:
            break
        fonts, missing = [*fonts, best], left
    return fonts
