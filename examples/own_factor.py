"""Add a factor of your own. Run `pgmm demo` first, then: python own_factor.py pgmm-demo"""

import sys
from pathlib import Path

from torch import Tensor

import pgmm
from pgmm.models import PairFactor, Parts


def similar_sizes(first: Parts, second: Parts) -> Tensor:
    """A log potential that prefers neighbouring parts of one size."""
    return -4 * (first.log_size - second.log_size) ** 2


folder = Path(sys.argv[1])
model = pgmm.GrammarModel(pose="any", max_aspects=1, factors={"sizes": PairFactor(similar_sizes)})
model.fit(sorted(folder.glob("train/*"))[:20])
for record in model.detect(sorted(folder.glob("test/*"))[:4]):
    print(record.image, f"{record.probability:.2f}", [found.pose for found in record.objects])
