"""Which columns of a table hold x, y and the count."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pgmm.features.errors import InputError, PgmmWarning

NAMES = {
    "x": "x row source user uid customer doc document author",
    "y": "y col column target item iid product movie word term token tag",
    "count": "count counts n freq frequency weight value quantity plays",
}


def role(name: str) -> str | None:
    """What a column's name says that it holds: ``userId`` and ``User ID`` are both x."""
    plain = re.sub(r"[\W_]+", "", name.casefold())
    forms = {plain, plain.removesuffix("id")}
    return next((kind for kind, names in NAMES.items() if forms & set(names.split())), None)


def has_role(names: Sequence[str], kind: str) -> bool:
    """Whether one of the names says ``kind``."""
    return kind in map(role, names)


@dataclass(frozen=True)
class Columns:
    """The user's choices: names, or positions from 1. A count of ``"none"`` counts lines.

    Attributes:
        usual: the names that a model was fitted with, which serve where the header has them.
    """

    x: str | int | None = None
    y: str | int | None = None
    count: str | int | None = None
    usual: tuple[str, ...] = ()

    def resolve(
        self, names: Sequence[str], source: str, numeric: Callable[[int], bool]
    ) -> tuple[int, int, int | None]:
        """Positions from 0: those chosen, then those that the names give, then the first left.

        The third of three columns is the count, unless it is not ``numeric`` or holds times.
        """
        if len(names) < 2:
            raise InputError(f"{source}: has only one column; give one for x and one for y")
        uncounted = self.count == "none" and "none" not in names
        choices = {"x": self.x, "y": self.y} | ({} if uncounted else {"count": self.count})
        if self.usual and self.x is None and self.y is None and set(self.usual[:2]) <= set(names):
            uncounted |= (
                len(self.usual) == 2 and self.count is None and not has_role(names, "count")
            )
            for kind, name in zip([*choices], self.usual, strict=False):
                choices[kind] = choices[kind] or (name if name in names else None)
        found = {k: _position(str(v), names, source) for k, v in choices.items() if v is not None}
        if len(set(found.values())) < len(found):
            raise InputError(f"{source}: x, y and the count must be different columns")

        def free() -> list[int]:
            return [place for place in range(len(names)) if place not in found.values()]

        for kind in choices:
            named = [p for p in free() if names[p].casefold() == kind]
            if kind == "count":
                named = named or [p for p in free() if role(names[p]) == kind]
            if named and kind not in found:
                found[kind] = named[0]
        # Familiar names say which columns hold the pair, and only their order which is x.
        missing = [kind for kind in ("x", "y") if kind not in found]
        familiar = [p for p in free() if role(names[p]) in ("x", "y")]
        ranked = familiar if len(familiar) >= len(missing) else free()
        if len(ranked) < len(missing):
            raise InputError(f"{source}: no column is left for {missing[-1]}; give one for x and y")
        found |= zip(missing, ranked, strict=False)
        if "count" not in found and not uncounted and (others := free()):
            uncountable = re.search("time(?!s$)|date|unnamed", names[others[0]].casefold())
            if len(names) == 3 and not uncountable and numeric(others[0]):
                found["count"] = others[0]
            else:
                warnings.warn(
                    f"{source}: each line counts once, and {', '.join(names[p] for p in others)} "
                    "went unused; name a column of counts with --count, or call it count",
                    PgmmWarning,
                    stacklevel=2,
                )
        return found["x"], found["y"], found.get("count")


def _position(choice: str, names: Sequence[str], source: str) -> int:
    for candidates, wanted in (names, choice), ([n.casefold() for n in names], choice.casefold()):
        if wanted in candidates:
            return candidates.index(wanted)
    if choice.isdecimal() and 1 <= int(choice) <= len(names):
        return int(choice) - 1
    raise InputError(
        f"{source}: has no column {choice!r}; give one of {', '.join(names)}, or a position from 1"
    )
