"""Which columns of a table hold x, y and the count."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pgmm._runtime.errors import InputError
from pgmm.features.tables.frame import warn

NAMES = {
    "x": "x row source user uid customer doc document author",
    "y": "y col column target item iid product movie word term token tag",
    "count": "count counts n freq frequency weight value quantity plays",
}
ROLES = {name: kind for kind, names in NAMES.items() for name in names.split()}
LONG_TEXT = 10  # words
VAGUE = re.compile("row|source|col|target", re.IGNORECASE)  # these yield to more telling names
WRITTEN_LIST = re.compile(r"[\[{](\d+, |['\"(\[]).*[\]}]")
NO_COUNT = re.compile(r"time(?!s$)|date|year|unnamed|_at$|^ts$|id$", re.IGNORECASE)


def role(name: str) -> str | None:
    """What a column's name says that it holds: ``userId`` and ``User ID`` are both x."""
    plain = re.sub(r"[\W_]+", "", name.casefold())
    return ROLES.get(plain) or ROLES.get(plain.removesuffix("id"))


def hint_at_cells(names: Sequence[str], rows: Iterable[Sequence[object]], source: str) -> None:
    """Warn if some rows show that a column holds documents, or lists that were written as text."""
    for name, column in zip(names, zip(*rows, strict=False), strict=False):
        cells = [cell for cell in column if isinstance(cell, str)]
        if 2 * sum(bool(WRITTEN_LIST.fullmatch(cell)) for cell in cells) > len(column):
            warn(f"{source}: the column {name!r} holds lists as text; give each element a line")
        elif 2 * sum(len(cell.split()) >= LONG_TEXT for cell in cells) > len(column) > 1:
            remedy = f"for their words, give --text {name} (in Python, text=)"
            warn(f"{source}: the column {name!r} holds long texts; {remedy}")


def names_a_pair(names: Sequence[str]) -> bool:
    """Whether one of the names says x, and one y."""
    return {"x", "y"} <= {*map(role, names)}


@dataclass(frozen=True)
class Columns:
    """The user's choices: names, or positions from 1. A count of ``"none"`` counts lines.

    Attributes:
        usual: the choices that a model was fitted with, which serve where they fit the table.
        covariates, usual_covariates: further columns that describe x; the second may be absent.
    """

    x: str | int | None = None
    y: str | int | None = None
    count: str | int | None = None
    usual: tuple[str | int, ...] = ()
    covariates: tuple[str, ...] = ()
    usual_covariates: tuple[str, ...] = ()

    @property
    def chosen(self) -> bool:
        """Whether the user has named a column."""
        return bool(self.x or self.y or self.count not in (None, "none") or self.covariates)

    def are_in(self, cells: list[str]) -> bool:
        """Whether x and y are known by name, and a line has both names."""
        keys = [self.x, self.y] if self.x or self.y else self.usual[:2]
        names = {key.casefold() for key in keys if isinstance(key, str) and not key.isdecimal()}
        return len(names) == 2 and names <= {*map(_folded, cells)}

    def further(self, names: Sequence[str], source: str) -> dict[str, int]:
        """The position of each covariate among the columns."""
        present = {*map(_folded, self.usual_covariates)} <= {*map(_folded, names)}
        wanted = self.covariates or (self.usual_covariates if present else ())
        return {name: position_of(name, names, source) for name in wanted}

    def resolve(
        self,
        names: Sequence[str] | int,
        source: str,
        numeric: Callable[[int], bool],
        long: bool = False,
    ) -> tuple[int, int, int | None, tuple[str | int, ...]]:
        """The places of x, y and the count, and the choices that would give them again.

        They are those chosen, then those that the names give, then the first left.

        Args:
            names: the header, or without one the number of columns.
            numeric: whether a column holds numbers.
            long: whether the table is known to list pairs.
        """
        keys: list[str | int] = [*range(1, names + 1)] if isinstance(names, int) else [*names]
        names, choices = [*map(str, keys)], {"x": self.x, "y": self.y, "count": self.count}
        if len(names) < 2:
            raise InputError(f"{source}: has only one column; give one for x and one for y")
        known = {*map(_folded, keys)}
        if self.x is None and self.y is None and {*map(_folded, self.usual[:2])} <= known:
            for kind, key in zip([*choices], self.usual, strict=False):
                choices[kind] = choices[kind] or (key if _folded(key) in {*known, "none"} else None)
        if uncounted := choices["count"] == "none" and "none" not in names:
            del choices["count"]
        found = {k: position_of(str(v), names, source) for k, v in choices.items() if v is not None}
        further = self.further(names, source)
        found |= {f"covariate {name}": place for name, place in further.items()}
        if len(set(found.values())) < len(found):
            what = "x, y, the count and the covariates" if further else "x, y and the count"
            raise InputError(f"{source}: {what} must be different columns")
        unsure = not (long or found or "y" in map(role, names))
        labelled = unsure and (not names[0] or (len(names) > 3 and not numeric(0)))
        if labelled and all(map(numeric, range(1, len(names)))):
            raise InputError(
                f"{source}: looks like a matrix, with a column for each y; give --wide if it is "
                "one, and else --long, or --x and --y; in Python, make the labels its index"
            )
        _fill_in(found, [*choices], names, source)
        others = [p for p, name in enumerate(names) if p not in found.values() and (name or p)]
        if others and "count" not in found and not uncounted:
            third = len(names) - len(further) == 3
            if third and numeric(others[0]) and not NO_COUNT.search(names[others[0]]):
                found["count"] = others[0]
            else:
                unused = f"{', '.join(names[p] for p in others)} went unused"
                hint = "; for a matrix, give --wide" * (len(others) > 2)
                warn(f"{source}: each line counts once, and {unused}; else give --count{hint}")
        used = [keys[found[kind]] for kind in choices if kind in found] + ["none"] * uncounted
        return found["x"], found["y"], found.get("count"), tuple(used)


@dataclass(frozen=True)
class Layout:
    """How to read a file, where it should not be worked out.

    Attributes:
        header: whether the first line names the columns.
        raw: keep the apostrophes that guard labels against spreadsheets.
        kept_words: stop words that documents keep, or ``None`` for all of them.
        wide: whether there is a column for each y, rather than a line for each pair.
        training: whether a model must hold the labels, which limits their text.
    """

    columns: Columns = field(default_factory=Columns)
    header: bool | None = None
    raw: bool = False
    kept_words: frozenset[str] | None = frozenset()
    wide: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    training: bool = False


def _folded(key: str | int) -> str | int:
    return key.casefold() if isinstance(key, str) else key


def _fill_in(found: dict[str, int], kinds: list[str], names: Sequence[str], source: str) -> None:
    """Familiar names say which columns hold the pair, and only their order which is x."""

    def free() -> list[int]:
        return [place for place in range(len(names)) if place not in found.values()]

    for kind in kinds:
        named = [p for p in free() if names[p].casefold() == kind]
        if kind == "count":
            named = named or [p for p in free() if role(names[p]) == kind]
        if named and kind not in found:
            found[kind] = named[0]
    missing = [kind for kind in ("x", "y") if kind not in found]
    familiar = [p for p in free() if role(names[p]) in ("x", "y")]
    if len(missing) == 2 < len(familiar):
        telling = [p for p in familiar if not VAGUE.match(names[p])]
        first, *rest = telling if len(telling) > 1 else familiar
        familiar = [first, *sorted(rest, key=lambda p: role(names[p]) == role(names[first]))]
    ranked = familiar if len(familiar) >= len(missing) else [p for p in free() if names[p]]
    if len(ranked) < len(missing):
        raise InputError(f"{source}: no column is left for {missing[-1]}; give one for x and y")
    found |= zip(missing, ranked, strict=False)


def position_of(choice: str, names: Sequence[str], source: str) -> int:
    """From 0, of a column that is given by its name or by its position from 1."""
    for candidates, wanted in (names, choice), ([n.casefold() for n in names], choice.casefold()):
        if wanted in candidates:
            return candidates.index(wanted)
    if choice.isdecimal() and 1 <= int(choice) <= len(names):
        return int(choice) - 1
    remedy = f"give one of {', '.join(names)}, or a position from 1"
    raise InputError(f"{source}: has no column {choice!r}; {remedy}")
