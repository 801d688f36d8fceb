"""From ``--preset paper`` to the defaults, one choice at a time."""

from itertools import accumulate
from operator import or_

from pgmm.models import ConditionalGeometry, GaussianAppearance

CHANGES = {
    "A generic background": {"preset": "paper", "background": "generic"},
    "A conditional geometry, with sizes, and with missing nodes summed out": {
        "geometry": ConditionalGeometry(rotation_invariant=True)
    },
    "Upright": {"geometry": ConditionalGeometry()},
    "40 dimensions": {"appearance": GaussianAppearance(signed=True)},
    "Opposite contrasts pooled": {"appearance": GaussianAppearance()},
}
STEPS = dict(zip(CHANGES, accumulate(CHANGES.values(), or_), strict=True))
"""``GrammarModel``'s arguments after each change."""
