"""Dyadic models and segmentations, printed for people and as CSV."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from pgmm.cli.console import printable, prior_lines

if TYPE_CHECKING:
    import pandas as pd

BAR = 30  # characters
TEXTS = "x", "y", "name", "term"  # the columns that hold people's text


def print_dyadic_summary(summary: Mapping[str, Any]) -> None:
    """Print what a dyadic estimator's ``summary`` returns."""
    ending = "converged" if summary["converged"] else "did not converge"
    settings = ", ".join(f"{name} {value:.3g}" for name, value in summary["settings"].items())
    lines = [
        f"{summary['model'].capitalize()} model, fitted with seed {summary['seed']}",
        f"Table:      {summary['x']} x, {summary['y']} y, {summary['pairs']} distinct pairs, "
        f"{summary['observations']:.10g} observations",
        f"Clusters:   {_sizes(summary['sizes'])}"
        + (f", in each of {summary['ensemble']} averaged fits" if summary["ensemble"] > 1 else ""),
        f"Settings:   {settings}",
        *([f"Covariates: {', '.join(summary['covariates'])}"] if "covariates" in summary else []),
        *([f"Weighting:  {summary['weighting']}"] if summary["weighting"] != "counts" else []),
        *prior_lines(summary),
        f"Inference:  {summary['inference']}, {ending} in {summary['steps']} steps",
    ]
    if summary["held_out_perplexity"] is not None:
        lines.append(f"Perplexity: {summary['held_out_perplexity']:.1f} on what tuning held out")
    if summary["curve"]:
        [measure] = summary["curve"][0].keys() - {"sizes"}
        points = {_sizes(point["sizes"]): point[measure] for point in summary["curve"]}
        lines += _curve(f"Held-out {measure}", points, _sizes(summary["sizes"]), ".2f")
    if by_coherence := summary.get("coherence_curve"):
        points = {str(point["classes"]): point["coherence"] for point in by_coherence}
        lines += _curve("NPMI times diversity", points, str(summary["sizes"][0]), ".3f", "higher")
    print("\n".join(map(printable, lines)))


def print_names(names: Sequence[str]) -> None:
    """Print what each cluster is called."""
    print("\n".join(["Names:", *(printable(f"{n:>10}  {name}") for n, name in enumerate(names))]))


def print_coherence(figures: Mapping[str, Any], write: Callable[[str], None] = print) -> None:
    """Print what ``coherence`` returns."""
    write(
        "Coherence:  NPMI {npmi:.3f}, diversity {diversity:.2f}, of ten top items".format(**figures)
    )


def print_segments(shares: Sequence[float], curve: Mapping[int, float]) -> None:
    """Print the classes' areas, and the curve that their number was chosen from."""
    print(f"Classes: {len(shares)}, covering {', '.join(f'{share:.0%}' for share in shares)}")
    if curve:
        points = {str(size): value for size, value in curve.items()}
        print(
            "\n".join(_curve("Cost of a site", points, str(len(shares)), ".3f", counted="classes"))
        )


def print_top(listing: Mapping[str, Any], count: int) -> None:
    """Print each cluster with its shares of the items and of the rows. A hierarchy is a tree."""
    below, (rows, things) = defaultdict(list), listing["nouns"]
    for each in listing["clusters"]:
        below[each.get("parent", -1)].append(each)

    def branch(node: Mapping[str, Any], own: str, under: str) -> Iterator[str]:
        items, children = ", ".join(node["items"][:count]), below[node["cluster"]]
        shares = f"{node['share']:.1%} of {things}"
        shares += f", {node['low']:.1%} to {node['high']:.1%}" if "low" in node else ""
        shares += f"; {node['row_share']:.1%} of {rows}" if "row_share" in node else ""
        is_given = not (items.startswith(f"{node['name']}, ") or node["name"].startswith(items))
        name = f" {node['name']}" * is_given  # or else the items begin with it
        yield printable(f"{own}cluster {node['cluster']}{name} ({shares}): {items}")
        for child in children:
            joint, rail = ("`- ", "   ") if child is children[-1] else ("|- ", "|  ")
            yield from branch(child, under + joint, under + rail)

    print("\n".join(line for root in below[-1] for line in branch(root, "", "")))


def write_csv(frame: "pd.DataFrame", file: TextIO, raw: bool) -> None:
    """Write the frame. Unless ``raw``, its labels cannot become formulas or drive a terminal."""
    from pgmm.features.tables.table import label_text
    from pgmm.features.tables.text import guard

    def cell(label: Any) -> str:
        text = label if isinstance(label, str) else label_text(label)
        return text if raw else printable(guard(text)) if file.isatty() else guard(text)

    frame = frame.astype(object).where(frame.notna(), "") if frame.isna().any(axis=None) else frame
    columns = [map(cell, frame[name]) if name in TEXTS else frame[name] for name in frame]
    plain, quoting = (
        csv.writer(file, lineterminator="\n", quoting=each)
        for each in (csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC)
    )
    plain.writerow(frame.columns)
    for row in zip(*columns, strict=True):
        # A spreadsheet may split at any of these, and start a formula after it.
        risky = any(isinstance(value, str) and set(value) & set("\r\t;") for value in row)
        (quoting if risky else plain).writerow(row)


def _sizes(sizes: Sequence[int]) -> str:
    return " by ".join(map(str, sizes))


def _curve(
    title: str,
    points: Mapping[str, float],
    chosen: str,
    style: str,
    better: str = "lower",
    counted: str = "clusters",
) -> list[str]:
    least, most = min(points.values()), max(points.values())
    lines = [f"{title} for each number of {counted} ({better} is better):"]
    for size, value in points.items():
        bar = "#" * (1 + round(BAR * (value - least) / (most - least or 1)))
        lines.append(f"{size:>10} {value:>10{style}} {bar}{'  <- chosen' * (size == chosen)}")
    return lines
