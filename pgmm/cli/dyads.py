"""The ``pgmm dyads`` commands."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import pgmm
from pgmm.cli.common import (
    Device,
    Encoding,
    InferenceName,
    Jobs,
    Json,
    NoSeed,
    Scheduler,
    Seed,
    about,
    check_output,
    class_count,
    open_lines,
    stored_listing,
)
from pgmm.cli.console import note, reporting
from pgmm.cli.dyadic_console import print_coherence, print_dyadic_summary, print_top, write_csv
from pgmm.cli.tables import Count, Header, Raw, Reading, Sheet, TextColumn, Wide, X, Y

if TYPE_CHECKING:
    from pgmm.dyads.base import DyadicModel

app = typer.Typer(
    help="Find classes in a table of pairs, and predict new pairs.",
    epilog="Example: pgmm dyads fit pairs.csv -o topics.pgmm",
    no_args_is_help=True,
    rich_markup_mode=None,
)


class ModelName(StrEnum):
    ASPECT = "aspect"
    ONE_SIDED = "one-sided"
    TWO_SIDED = "two-sided"
    HIERARCHICAL = "hierarchical"


class WeightingName(StrEnum):
    BURSTS = "bursts"
    COUNTS = "counts"
    PRESENCE = "presence"
    TFIDF = "tfidf"


class CriterionName(StrEnum):
    PERPLEXITY = "perplexity"
    COHERENCE = "coherence"
    RANKING = "ranking"


class Side(StrEnum):
    X = "x"
    Y = "y"


TABLE = Argument(
    help="Text, Excel, Parquet, Matrix Market, a folder of parts or documents, or - for stdin."
)
TableFile = Annotated[Path, TABLE]
Model = Annotated[Path, Argument(help="A file written by `pgmm dyads fit`.")]
Output = Annotated[Path | None, Option("-o", "--output", help="A CSV file, not standard output.")]
OwnSide = Annotated[Side, Option(help="y for the two-sided model's clusters of y.")]
Many = Annotated[int, Option("-n", min=1, help="How many to list.")]


@app.command(epilog="Example: pgmm dyads fit pairs.csv -o topics.pgmm -k 20")
def fit(
    table: TableFile,
    output: Annotated[Path, Option("-o", "--output", help="The model file to write.")],
    model: Annotated[ModelName, Option(help="Which of the four models.")] = ModelName.ASPECT,
    classes: Annotated[
        str, Option("-k", metavar="N|auto", help="The number of classes, or of a tree's leaves.")
    ] = "auto",
    y_classes: Annotated[
        str | None,
        Option("--ky", metavar="N|auto", help="The two-sided model's clusters of y, if not as -k."),
    ] = None,
    max_k: Annotated[int, Option(min=1, help="The most classes that auto tries.")] = 128,
    ensemble: Annotated[int, Option(min=1, help="Average the predictions of this many fits.")] = 1,
    beta: Annotated[float | None, Option(help="The inverse temperature; 1 is plain EM.")] = None,
    smoothing: Annotated[float | None, Option(help="The pseudo-count.")] = None,
    restarts: Annotated[int | None, Option(min=1, help="The starts to choose from.")] = None,
    max_steps: Annotated[
        int, Option(min=1, help="The most steps of EM. A chain takes a quarter.")
    ] = 1000,
    inference: Annotated[
        InferenceName | None,
        Option(help="Of the final run: by default em, and then gibbs for texts or covariates."),
    ] = None,
    covariates: Annotated[
        str | None,
        Option(metavar="COL,COL", help="Columns that describe x, and shape its prior on aspects."),
    ] = None,
    text: TextColumn = None,
    min_df: Annotated[int | None, Option(min=1, help="The fewest texts of a word; 5.")] = None,
    max_df: Annotated[float | None, Option(help="The largest share of the texts; 0.5.")] = None,
    stop_words: Annotated[
        Path | None, Option(help="Words to leave out, instead of English's.")
    ] = None,
    ngrams: Annotated[
        int | None, Option(min=1, help="Also count phrases of so many words.")
    ] = None,
    baskets: Annotated[bool, Option("--baskets", help="Each line lists a basket's items.")] = False,
    weighting: Annotated[
        WeightingName | None, Option(help="By default counts, or bursts for --text.")
    ] = None,
    choose_by: Annotated[
        CriterionName | None,
        Option(help="By default perplexity, or coherence for --text; ranking to recommend."),
    ] = None,
    x: X = None,
    y: Y = None,
    count: Count = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    keep_stop_words: Annotated[
        bool, Option("--keep-stop-words", help="Keep the commonest English words of documents.")
    ] = False,
    raw: Raw = False,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
    seed: Seed = 0,
) -> None:
    """Fit a model. Temperature, smoothing and restarts are chosen unless given."""
    with reporting() as progress, pgmm.using(jobs=jobs, device=device, scheduler=scheduler):
        if y_classes is not None and model != ModelName.TWO_SIDED:
            raise pgmm.InputError("--ky counts clusters of y; give it with --model two-sided")
        sizes = {"n_components": class_count("-k", classes)}
        if y_classes is not None:
            sizes["y_components"] = class_count("--ky", y_classes)
        further = tuple(name.strip() for name in (covariates or "").split(",") if name.strip())
        if covariates is not None and (model != ModelName.ASPECT or not further):
            raise pgmm.InputError("--covariates names columns for the aspect model, as in age,town")
        check_output(output, [table, *filter(None, [stop_words])])
        reading = Reading(x, y, count, header, wide, sheet, encoding, raw)
        from pgmm.dyads.preprocessor import Preprocessor
        from pgmm.features.tables.text import read_text

        taking: dict[str, Any] = {
            "text": None,
            "baskets": baskets,
            "weighting": weighting and weighting.value,
        }
        usual = (None, 1) if table.is_dir() else (None,)  # a folder keeps every word by default
        if any(option not in usual for option in (text, min_df, max_df, stop_words, ngrams)):
            if text is None and not table.is_dir():
                raise pgmm.InputError(
                    "those options are for documents; name their column with --text"
                )
            dropped = (
                read_text(stop_words, encoding).split()
                if stop_words
                else None
                if keep_stop_words
                else "english"
            )
            taking["text"] = pgmm.Text(text, min_df, max_df, dropped, ngrams or 1)
        data = reading.read(table, None, keep_stop_words, further, Preprocessor.of(taking))
        from pgmm.dyads.estimators import ESTIMATORS  # a bad table is refused before torch loads

        chosen = {
            "beta": beta,
            "smoothing": smoothing,
            "restarts": restarts,
            "covariates": further or None,
        }
        estimator = ESTIMATORS[model](
            **sizes,
            **{name: value for name, value in chosen.items() if value is not None},
            **taking,
            choose_by=choose_by and choose_by.value,
            max_components=max_k,
            ensemble=ensemble,
            max_steps=max_steps,
            inference=inference.value if inference else "auto",
            seed=seed,
        )
        with about(table):
            estimator.fit(data, progress=progress)
        estimator.save(output)
    print_dyadic_summary(estimator.summary())
    if taking["text"] or choose_by:
        print_coherence(estimator.coherence())


@app.command(epilog="Example: pgmm dyads score topics.pgmm test.csv")
def score(
    model: Model,
    table: TableFile,
    as_json: Json = False,
    text: TextColumn = None,
    x: X = None,
    y: Y = None,
    count: Count = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    raw: Raw = False,
    seed: NoSeed = 0,
) -> None:
    """Measure the perplexity of a table's observations."""
    with reporting():
        loaded = _load(model)
        data = Reading(x, y, count, header, wide, sheet, encoding, raw, text).read(table, loaded)
        with about(table):
            figures = loaded.evaluate(data)
    if as_json:
        print(json.dumps(figures))
    else:
        print(f"Perplexity:   {figures['perplexity']:.2f}")
        print(f"Observations: {figures['observations']:.10g} scored")
        print(f"Unseen x:     {figures['unseen_x']:.10g}, each predicted from half of its row")
        print(f"Unseen y:     {figures['unseen_y']:.10g}, left out")


@app.command(epilog="Example: pgmm dyads predict topics.pgmm pairs.csv -o predicted.csv")
def predict(
    model: Model,
    table: TableFile,
    output: Output = None,
    text: TextColumn = None,
    x: X = None,
    y: Y = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    raw: Raw = False,
    seed: NoSeed = 0,
) -> None:
    """Write P(y|x) for each pair. An unseen x gets P(y), and an unseen y gets 0."""
    with reporting(), open_lines(output, [model, table]) as lines:
        loaded = _load(model)
        data = Reading(x, y, "none", header, wide, sheet, encoding, raw, text).read(table, loaded)
        with about(table):
            write_csv(loaded.predict_pairs(data), lines, raw)


@app.command(epilog="Example: pgmm dyads assign clusters.pgmm new.csv -o classes.csv")
def assign(
    model: Model,
    table: Annotated[Path | None, TABLE] = None,
    side: Annotated[Side, Option(help="Whose classes. Labels go under `x` for both.")] = Side.X,
    output: Output = None,
    text: TextColumn = None,
    x: X = None,
    y: Y = None,
    count: Count = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    raw: Raw = False,
    seed: NoSeed = 0,
) -> None:
    """Write the likeliest class of each training label, or of those in a table."""
    with reporting(), open_lines(output, [model, table or model]) as lines:
        loaded = _load(model)
        data = table and Reading(x, y, count, header, wide, sheet, encoding, raw, text).read(
            table, loaded
        )
        with about(table or model):
            write_csv(loaded.assign(data, side=side.value), lines, raw)


@app.command(epilog="Example: pgmm dyads top topics.pgmm -n 8")
def top(
    model: Model,
    n: Many = 10,
    intervals: Annotated[
        bool, Option("--intervals", help="Give each share its 90% interval.")
    ] = False,
    side: OwnSide = Side.X,
    seed: NoSeed = 0,
) -> None:
    """List each cluster's name and share, and the items that characterise it."""
    with reporting():
        listing = stored_listing(model, "dyads") if side == Side.X and not intervals else None
        if not listing or n > len(listing["clusters"][0]["items"]):
            listing = _listing(_load(model), n, side, intervals)
    print_top(listing, n)
    print_coherence(listing["coherence"], note)


@app.command(epilog='Example: pgmm dyads name topics.pgmm 0=sport "3=space flight"')
def name(
    model: Model,
    names: Annotated[
        list[str], Argument(metavar="N=NAME...", help="Without a name, its top items name it.")
    ],
    side: OwnSide = Side.X,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Another file to write, in place of MODEL.")
    ] = None,
    seed: NoSeed = 0,
) -> None:
    """Name clusters, for every table, plot and report of the model."""
    with reporting():
        given = {}
        for number, equals, own in (each.partition("=") for each in names):
            if not (equals and number.strip().isdecimal()):
                raise pgmm.InputError(
                    f"{number + equals + own!r} is no N=NAME; write it as 0=sport"
                )
            given[int(number)] = own
        loaded = _load(model)
        with about(model):
            loaded.rename(given, side=side.value)
        loaded.save(output or model)
    print_top(_listing(loaded, 5, side, False), 5)


@app.command(epilog="Example: pgmm dyads effects topics.pgmm -o effects.csv")
def effects(model: Model, output: Output = None, raw: Raw = False, seed: NoSeed = 0) -> None:
    """Write how each covariate changes each cluster's expected share, with a 90% interval.

    A number's or a date's change is for one standard deviation, and a level's is against the
    average row.
    """
    with reporting(), open_lines(output, [model]) as lines:
        from pgmm.dyads.effects import effects_table

        fitted = _load(model)._fitted
        with about(model):
            write_csv(effects_table(fitted), lines, raw)


@app.command(epilog="Example: pgmm dyads recommend tastes.pgmm -n 20 -o suggestions.csv")
def recommend(
    model: Model,
    table: Annotated[
        Path | None, Argument(help="New baskets or users, in place of training's.")
    ] = None,
    n: Many = 10,
    output: Output = None,
    x: X = None,
    y: Y = None,
    count: Count = None,
    header: Header = None,
    wide: Wide = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    raw: Raw = False,
    seed: NoSeed = 0,
) -> None:
    """Write, for each x, the likeliest y that it has not had."""
    with reporting(), open_lines(output, [model, table or model]) as lines:
        loaded = _load(model)
        data = table and Reading(x, y, count, header, wide, sheet, encoding, raw).read(
            table, loaded
        )
        with about(table or model):
            write_csv(loaded.recommend(n, X=data), lines, raw)


def _listing(model: "DyadicModel", count: int, side: Side, intervals: bool) -> dict[str, Any]:
    from pgmm.dyads.listings import listing_of

    return listing_of(model._fitted, count, model._own_side(side.value), intervals)


def _load(path: Path) -> "DyadicModel":
    from pgmm.loading import load_dyadic

    return load_dyadic(path)
