"""Comparing models only where their log likelihoods mean the same."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from pgmm._runtime.errors import InputError, PgmmWarning
from pgmm._runtime.locks import exclusive
from pgmm.diagnostics.arviz_data import arviz, groups_of

REMEDIES = {
    "unit": "diagnose them all with the same unit=",
    "data": "diagnose them all on the same data, in the same order",
    "background": "a photo's log likelihood is a ratio to the background, so learn them all with "
    "the same background, photos and seed",
}


@exclusive()
def compare(results: Mapping[str, Any], **options: Any) -> pd.DataFrame:
    """``az.compare``, which refuses results with different units, data or backgrounds."""
    if not isinstance(results, Mapping) or len(results) < 2:
        raise InputError("give two or more results of pgmm.diagnose, in a dict by name")
    described = {}
    for name, result in results.items():
        if "log_likelihood" not in (groups := groups_of(result)):
            raise InputError(
                f"{name!r} has no pointwise log likelihood; pgmm.diagnostics.review says why"
            )
        described[name] = groups["log_likelihood"].attrs
    for key, remedy in REMEDIES.items():
        found = {name: attributes.get(key) for name, attributes in described.items()}
        if len(set(found.values())) > 1:
            raise InputError(f"the results differ in their {key}, {found}; {remedy}")
    for name, attributes in described.items():
        if caveat := attributes.get("caveat"):
            warnings.warn(f"{name!r}: {caveat}", PgmmWarning, stacklevel=3)
    return arviz().compare(dict(results), **options)  # type: ignore[no-any-return]
