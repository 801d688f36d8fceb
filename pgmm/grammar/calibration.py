"""From a score to the probability that the object is there, learnt without labels.

Raw likelihood ratios are overconfident: they treat overlapping features as independent.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pgmm._runtime.arrays import Array

FALSE_ALARMS = 0.08  # of the null photos, so that other kinds of background stay under a tenth
LEAST_SLOPE = 0.5
WEAK, INTO_GAP = 0.1, 0.5  # a quantile of the objects' scores, and a share of the way up to it


@dataclass(frozen=True)
class Calibration:
    """A logistic curve on a compressed score. It gives one half at ``threshold``."""

    centre: float
    spread: float
    slope: float
    threshold: float

    def __call__(self, scores: Array) -> Array:
        """Probabilities, for even prior odds."""
        return np.asarray(expit(self.log_odds(scores)))

    def log_odds(self, scores: Array) -> Array:
        """The calibrated log odds of the object, for these scores."""
        shift = self._compress(scores) - self._compress(np.asarray(self.threshold))
        return np.asarray(self.slope * shift)

    def _compress(self, scores: Array) -> Array:
        """Near linear among null scores, and logarithmic in the objects' long tail."""
        return np.asarray(np.arcsinh((scores - self.centre) / self.spread))

    @classmethod
    def fit(cls, training: Array, null: Array) -> "Calibration":
        """Tell held-out training scores from those of photos without the object.

        The threshold is raised if need be, until few enough null photos reach it. Where the two
        lie far apart it moves into the gap: other backgrounds score above the built-in ones.
        """
        low, centre, high = np.quantile(null, [0.25, 0.5, 0.75])
        scale = cls(float(centre), max(float(high - low), 1.0), 1.0, 0.0)
        least = np.sort(null)[-max(int(FALSE_ALARMS * (len(null) + 1)), 1)] + 1e-6
        present = _presence(scale._compress(training), float(scale._compress(least)))
        values = scale._compress(np.concatenate([training, null]))
        slope, middle = _balanced_logistic(values, present)
        fitted = scale.centre + scale.spread * np.sinh(np.clip(middle, values.min(), values.max()))
        order = training.argsort()
        weak = np.interp(WEAK * present.sum(), present[order].cumsum(), training[order])
        gap = float(least + INTO_GAP * (weak - least))
        if gap <= max(fitted, least):
            return cls(scale.centre, scale.spread, slope, float(max(fitted, least)))
        scale = cls(gap, max(scale.spread, gap - float(least)), 1.0, gap)
        values = scale._compress(np.concatenate([training, null]))
        return replace(scale, slope=_balanced_logistic(values, present, centred=True)[0])


def _presence(values: Array, null_limit: float) -> Array:
    """Each training photo's weight: near 0 if it is in a second cluster that scores like nulls."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    column = values[:, None]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # identical photos score the same
        one, two = (GaussianMixture(n, reg_covar=0.05, random_state=0).fit(column) for n in (1, 2))
    if one.bic(column) <= two.bic(column) or two.means_.min() > null_limit:
        return np.ones(len(values))
    return np.asarray(two.predict_proba(column)[:, two.means_.argmax()])


def _balanced_logistic(values: Array, present: Array, centred: bool = False) -> tuple[float, float]:
    """Slope and midpoint, with equal total weight on the objects and on the nulls after them."""
    from sklearn.linear_model import LogisticRegression

    nulls = len(values) - len(present)
    weights = np.concatenate([present / present.sum(), np.full(nulls, 1 / nulls)])
    labels = np.arange(len(values)) < len(present)
    model = LogisticRegression(C=10, fit_intercept=not centred).fit(
        values[:, None], labels, weights * min(len(present), nulls)
    )
    slope = max(float(model.coef_[0, 0]), LEAST_SLOPE)
    return slope, -float(np.ravel(model.intercept_)[0]) / slope
