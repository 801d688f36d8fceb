"""Which aspects of sparse features show one kind of object."""

import numpy as np

from pgmm._runtime.arrays import Array
from pgmm.features.token_grid import unit
from pgmm.inference.ownership.kinds import KindSearch

CONCENTRATION = 8.0  # below that of tokens, or the views of one kind stay apart


def categories_of(responses: Array, most: int | None) -> tuple[int, ...]:
    """Each aspect's category, the commonest first.

    ``responses`` is ``(photos, aspects)``: how far each held-out score lies above those of photos
    without the object. A photo's look is which aspects answer it, and kinds are merged by the same
    score as those of tokens. Each aspect also has one imagined photo, which it alone answers.
    """
    rows = np.vstack([responses[responses.max(1) > 0], np.eye(aspects := responses.shape[1])])
    looks, photos = unit(1.0 * (rows > 0)), np.arange(len(rows))
    search = KindSearch(looks, np.ones(len(rows)), photos, np.random.default_rng(0), CONCENTRATION)
    return tuple(search.merged(rows.argmax(1), most)[-aspects:].tolist())
