"""Dates as covariates, as people write them."""

import numpy as np
import pandas as pd
import pytest

import pgmm
from pgmm.features.tables.covariates import Covariates, by_label

DATES = pd.Series(pd.date_range("2020-01-02", periods=40, freq="9D"))


def encoded(values):
    frame = by_label(pd.DataFrame({"when": values}))
    return Covariates.of(frame, frame.index)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 02:00+02:00", "%d/%m/%Y",
        "%m/%d/%Y", "%d.%m.%y", "%m/%d/%Y 00:00", "%d %B %Y", "%b %d, %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)  # fmt: skip
def test_every_form_gives_the_features_of_the_dates_themselves(form):
    found, expected = encoded(DATES.dt.strftime(form)), encoded(DATES)
    assert found.names == ["when", *(f"when (spline {n})" for n in (1, 2, 3))]
    np.testing.assert_allclose(found.features, expected.features)
    np.testing.assert_allclose(found.features[:, 0], (np.arange(40) - 19.5) / np.arange(40).std())


def test_later_dates_are_read_as_the_first_were_and_a_blank_is_the_average():
    known = encoded(DATES.dt.strftime("%d/%m/%Y"))
    later = by_label(pd.DataFrame({"when": ["02/01/2020", None]}, [*"ab"]))
    features = known.extended(later).at(later.index)[:, 1:]
    np.testing.assert_allclose(features, [known.features[0], np.zeros(4)])


@pytest.mark.parametrize(
    "levels", [["May", "June"], ["class of 2020", "class of 2021"], ["1-2", "3-4"]]
)
def test_what_only_resembles_a_date_is_a_level(levels):
    assert encoded(levels * 3).columns["when"]["levels"] == sorted(levels)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2020", "03/04/2020"], "day or the month"),
        (["13/02/2020", "03/14/2020"], "day or the month"),
        (["2020-01-01", "2020-02-01", "soon"], "holds dates, but 'soon'"),
        (["2020-01-01", "2020-02-01", "2020-13-45"], "holds dates, but '2020-13-45'"),
        (["2020-01-01", "2020-01-01"], "does not vary"),
    ],
)
def test_dates_that_are_unclear_are_refused(values, message):
    with pytest.raises(pgmm.InputError, match=message):
        encoded(values)
