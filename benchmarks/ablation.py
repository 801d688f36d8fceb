"""From ``--preset paper`` to the defaults, in a few steps."""

from itertools import accumulate
from operator import or_

from pgmm.models import ConditionalGeometry

CHANGES = {
    "A generic background": {"preset": "paper", "background": "generic"},
    "An upright, conditional geometry, with sizes, and with missing nodes summed out": {
        "geometry": ConditionalGeometry()
    },
}
STEPS = dict(zip(CHANGES, accumulate(CHANGES.values(), or_), strict=True))
"""``GrammarModel``'s arguments after each change."""
