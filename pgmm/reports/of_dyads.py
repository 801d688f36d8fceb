"""The sections of a dyadic model's report."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pgmm import plots
from pgmm._runtime.errors import InputError
from pgmm.dyads.base import DyadicModel
from pgmm.dyads.estimators import AspectModel, HierarchicalClustering, TwoSidedClustering
from pgmm.reports.sections import Section, facts_section, picture

MOST_EFFECTS = 30  # in the table
CHOICES = {
    "coherence": "the most clusters whose coherence is within a standard error of the best",
    "perplexity": "the fewest clusters that predict about as well as the best",
    "rank": "the number that ranks held-out pairs best",
}


def quoted(model: DyadicModel, table: Any) -> str:
    """A sentence about whose texts a report holds, if it holds any."""
    if len(getattr(table, "texts", ())):
        return "The page quotes the start of some texts of the table that it was given."
    if model._fitted.preprocessor.excerpts:
        return "The page quotes the start of some texts, which the model's file holds."
    return ""


def dyadic_sections(model: DyadicModel, data: Any) -> Iterator[Section]:
    """``data`` is a table to score, or ``None``."""
    summary, scored = model.summary(), None if data is None else model.evaluate(data)
    (rows, items), held_out = summary["nouns"], summary["held_out_perplexity"]
    facts = {
        "Model": summary["model"].capitalize(),
        "Table": f"{summary['x']:,} {rows}, {summary['y']:,} distinct {items}, "
        f"{summary['observations']:,.10g} observations",
        "Clusters": " by ".join(map(str, summary["sizes"])),
        "Settings": ", ".join(f"{name} {value:.3g}" for name, value in summary["settings"].items()),
        "Held-out perplexity": held_out and f"{held_out:.1f}",
        "Weighting": summary["weighting"],
        "Coherence": "NPMI {npmi:.3f}, diversity {diversity:.2f}".format(**model.coherence()),
        "Given table's perplexity": scored and f"{scored['perplexity']:.1f}",
        "Texts": quoted(model, data),
    }
    yield facts_section(summary, facts)
    yield Section(
        "Clusters",
        f"Each cluster's share of the {rows}, and its share of all the {items} in them, with a 90% "
        f"interval. The two differ where its {rows} are longer or shorter than others.",
        [picture(plots.classes(model))],
        _clusters(model.top(10, intervals=True), rows, items),
    )
    if isinstance(model, TwoSidedClustering):
        text = f"The {items} are clustered too, by the clusters of {rows} in which they occur."
        listed = _clusters(model.top(10, intervals=True, side="y"), rows, items)
        yield Section(f"Clusters of {items}", text, table=listed)
    if isinstance(model, AspectModel) and "covariates" in summary:
        yield from _of_covariates(model)
    yield Section(
        "Matrix",
        "The training table, with a band of one width for each cluster. The stronger a block's "
        f"blue, the more its {rows} and {items} occur together, beside what their totals suggest.",
        [picture(plots.matrix(model))],
    )
    if isinstance(model, HierarchicalClustering):
        text = f"The {rows} belong to the blue clusters. A grey one holds what all below it share."
        yield Section("Tree", text, [picture(plots.tree(model))])
    ending = "Converged" if summary["converged"] else "Did not converge"
    text = f"{ending} in {summary['steps']} steps."
    yield Section("Convergence", text, [picture(plots.convergence(model))])
    if model.curve_.empty:
        text = "No numbers were compared. Fit with -k auto to see a curve."
        yield Section("Number of clusters", text)
    else:
        text = f"The ring is the choice: {CHOICES[model.curve_.columns[-1]]}."
        yield Section("Number of clusters", text, [picture(plots.choice_of_k(model))])


def _clusters(top: pd.DataFrame, rows: str, items: str) -> list[tuple[Any, ...]]:
    of_rows = "row_share" in top
    header = "Cluster", "Name", *[rows.capitalize()] * of_rows, items.capitalize(), "Interval"
    listed: list[tuple[Any, ...]] = [(*header, f"Top {items}")]
    for number, own in top.groupby("cluster"):
        first = own.iloc[0]
        shares = (f"{first[k]:.1%}" for k in ("row_share", "share") if k in top)
        interval = f"{first['low']:.1%} to {first['high']:.1%}".replace(" ", "\xa0")
        listed.append((number, first["name"].split(", "), *shares, interval, [*own["y"]]))
    return listed


def _points(effect: pd.Series) -> tuple[str, str]:
    estimate, low, high = (f"{100 * effect[each]:+.1f}" for each in ("estimate", "low", "high"))
    return estimate, f"{low}\xa0to\xa0{high}"


def _of_covariates(model: AspectModel) -> Iterator[Section]:
    try:
        effects = model.effects()
    except InputError as error:
        yield Section("Effects", f"There are none to show: {error}.")
        return
    clear = effects[effects["low"] * effects["high"] > 0]
    largest = clear.loc[clear["estimate"].abs().nlargest(MOST_EFFECTS).index]
    listed = [
        (row["cluster"], row["name"].split(", "), row["term"], *_points(row))
        for _, row in largest.iterrows()
    ]
    yield Section(
        "Effects",
        "The change in each cluster's expected share, in percentage points, with its 90% interval. "
        "A level's is against the average row, and a number's or a date's is for one standard "
        f"deviation. Of the {len(effects)} intervals, {len(clear)} leave out zero, as about "
        f"{len(effects) / 10:.0f} would by chance. The table has the largest of those.",
        [picture(plots.effects(model))],
        [("Cluster", "Name", "Term", "Change", "Interval"), *listed],
    )
    covariates = model._fitted.initialiser.covariates
    assert covariates
    if ordered := [name for name, column in covariates.columns.items() if not column["levels"]]:
        yield Section(
            "Trends",
            "Each cluster's expected share with its 90% interval, if only this covariate changed.",
            [picture(plots.trend(model, name)) for name in ordered],
        )
