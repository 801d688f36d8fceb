"""The options that say how to read a table."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

import pgmm
from pgmm.cli.console import note

if TYPE_CHECKING:
    from pgmm.dyads.base import DyadicModel
    from pgmm.dyads.preprocessor import Preprocessor

X = Annotated[str | None, Option("--x", metavar="COL", help="The name or position (from 1) of x.")]
Y = Annotated[str | None, Option("--y", metavar="COL", help="The same for y.")]
Count = Annotated[str | None, Option(metavar="COL|none", help="The same for the counts.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first line names the columns.")
]
Raw = Annotated[bool, Option("--raw", help="Neither add nor remove apostrophes before formulas.")]
Wide = Annotated[
    bool | None, Option("--wide/--long", help="A column for each y, or a line for each pair.")
]
TextColumn = Annotated[
    str | None, Option(metavar="COL", help="The column with a text in each row.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]


class Reading(NamedTuple):
    """The values of the options that say how a table is read."""

    x: str | None
    y: str | None
    counts: str | None
    header: bool | None
    wide: bool | None
    sheet: str | None
    encoding: str | None
    raw: bool
    text: str | None = None

    def read(
        self,
        path: Path,
        model: "DyadicModel | None",
        keep_stop_words: bool = False,
        covariates: tuple[str, ...] = (),
        preprocessor: "Preprocessor | None" = None,
    ) -> Any:
        """Read a table as the options say, and otherwise as the model's own was read."""
        from pgmm.dyads.preprocessor import Preprocessor
        from pgmm.features.tables.columns import Columns, Layout
        from pgmm.features.tables.formats import table_parts
        from pgmm.features.tables.table import Pairs

        usual = () if model is None else tuple(model.summary()["columns"])
        words = None if keep_stop_words else frozenset(() if model is None else model.y_labels_)
        known = () if model is None else tuple(model.summary().get("covariates", ()))
        columns = Columns(self.x, self.y, self.counts, usual, covariates, known)
        preprocessor = preprocessor or (
            Preprocessor() if model is None else model._fitted.preprocessor
        )
        if (preprocessor.text or preprocessor.baskets) and (
            self.y or self.counts not in (None, "none") or self.wide
        ):
            raise pgmm.InputError("texts and baskets have no --y, --count or --wide; leave it out")
        if self.text is not None and model is not None:
            if not preprocessor.text:
                raise pgmm.InputError("this model was not fitted with --text; leave it out")
            if path.is_dir() and not table_parts(path):
                raise pgmm.InputError(f"{path}: is a folder of documents; leave out --text")
            preprocessor = replace(preprocessor, text=replace(preprocessor.text, column=self.text))
        layout = Layout(columns, self.header, self.raw, words, self.wide, self.sheet, self.encoding)
        layout = replace(layout, training=model is None)
        data = preprocessor.read(path, layout, None if model is None else model.y_labels_)
        if isinstance(data, Pairs):
            used = zip(("x", "y", "counts"), data.columns, strict=False)
            told = ", ".join(f"{k} from column {v!r}" for k, v in used if v != "none")
            note(f"{path}: {told or 'a wide table, with an x on each line and a y in each column'}")
        return data

    def table_for(self, model: "DyadicModel", data: list[str]) -> Any:
        """The one table among a command's ``DATA``."""
        if len(data) != 1:
            raise pgmm.InputError(f"a dyadic model takes one table, not {len(data)}; give one")
        return self.read(Path(data[0]), model)

    def refuse(self, model: Path) -> None:
        """Refuse these options for a grammar, to which none of them applies."""
        if self.raw or any(option is not None for option in self[:7]):
            raise pgmm.InputError(f"{model}: is a grammar; leave out the options for tables")
