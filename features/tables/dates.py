"""Dates in a covariate's cells, as days since 1970."""

import re
import warnings

import numpy as np
import pandas as pd

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError

YEAR_LAST = re.compile(r"^(\d{1,2})([./-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)")
# A year beside a month, so that neither "May" nor "class of 2020" is a date.
WITH_YEAR = re.compile(
    r"^\d{4}[./-]\d{1,2}(?!\d)|(?i:\b(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)).*\d{4}"
)
EPOCH = pd.Timestamp(0, tz="UTC")


def days_of(cells: pd.Series, day_first: bool) -> Array:
    """NaN for a cell that is no date. ``day_first`` says how to read such as 03/04/2020."""
    texts = pd.Series(cells.fillna("").tolist(), dtype=object)
    days = np.full(len(texts), np.nan)
    for pattern, first in (WITH_YEAR, False), (YEAR_LAST, day_first):
        own = np.array([bool(pattern.search(text)) for text in texts], bool)
        with warnings.catch_warnings(action="ignore"):  # of the zones' names
            read = pd.to_datetime(texts[own], "coerce", first, utc=True, format="mixed")
        days[own] = (read - EPOCH) / pd.Timedelta(days=1)
    return days


def is_day_first(name: str, cells: pd.Series) -> bool:
    """What the cells themselves show: a number above 12 is a day, and so is one before a dot."""
    found = [each for cell in cells.dropna() if (each := YEAR_LAST.search(cell))]
    day_first = any(int(each[1]) > 12 or each[2] == "." for each in found)
    month_first = any(int(each[3]) > 12 for each in found)
    if day_first == month_first and (unsure := [f[0] for f in found if int(f[1]) != int(f[3])]):
        raise InputError(
            f"the covariate {name!r} does not show whether {unsure[0]!r} has the day or the month "
            "first; write its dates as 2020-12-31"
        )
    return day_first


def as_dates(days: Array) -> pd.DatetimeIndex:
    """The dates that ``days_of`` would give these days for."""
    return pd.to_datetime(np.round(days * 86400), unit="s")
