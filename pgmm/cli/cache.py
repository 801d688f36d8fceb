"""The ``pgmm cache`` command."""

import json
from typing import Annotated, Any

from typer import Option

from pgmm.cli.common import Json, NoSeed
from pgmm.cli.console import note, printable, reporting

EXAMPLE = "Example: pgmm cache --clear"


def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete features, unfinished searches and kernels.")
    ] = False,
    as_json: Json = False,
    seed: NoSeed = 0,
) -> None:
    """Show where the cache is and how much it holds, or clear it."""
    with reporting():
        from pgmm._runtime.cache import PARTS, cache_folder, feature_limit, stored

        folder, limit, freed = cache_folder(), feature_limit(), 0
        parts: dict[str, Any] = {}
        for name, pattern in PARTS.items():
            for path, status in stored(folder, pattern) if clear else ():
                path.unlink(missing_ok=True)
                freed += status.st_size
            sizes = [status.st_size for _, status in stored(folder, pattern)]
            parts[name] = {"files": len(sizes), "bytes": sum(sizes)}
    if clear:
        note(f"Freed {freed / 1e6:,.1f} MB")
    if as_json:
        bound = None if limit == float("inf") else round(limit)
        print(json.dumps({"folder": str(folder), "limit": bound, **parts}))
        return
    print(printable(folder))
    for name, part in parts.items():
        print(f"{name:<9}{part['bytes'] / 1e6:>10,.1f} MB  files: {part['files']:,}")
    print(f"Features are kept up to {limit / 1e9:g} GB; PGMM_CACHE_GB changes that")
