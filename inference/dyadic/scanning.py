"""A move of ``LatentDirichlet``'s chain in which all its proportions are integrated out."""

from collections.abc import Sequence

import numpy as np
import torch

from pgmm.inference.dyadic.hyperparameters import Drawn
from pgmm.inference.dyadic.predicting import mixture_at
from pgmm.inference.dyadic.scan_kernel import scan
from pgmm.inference.handlers.collapse.repeats import drawn_tables
from pgmm.inference.handlers.collapse.shard_sums import arrays
from pgmm.inference.updates import Statistics, Update
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.dyadic.latent_dirichlet import LatentDirichlet, Topics
from pgmm.models.families.base import Parameters

SCANS = 4  # in each sweep


class Scanned(Drawn):
    """Moves the observations' classes one at a time, and then takes ``updates`` from the result.

    Classes and proportions that are drawn in turn hold each other in place. This move leaves the
    same posterior as it is, and crosses it many times sooner. It knows of no factor, and the
    updates must draw every proportion.
    """

    def __init__(self, program: LatentDirichlet, dyads: Dyads, updates: Sequence[Update]) -> None:
        self.program, self.dyads, self.updates = program, dyads, updates
        self.sites = [site for update in updates for site in update.sites]

    def draw(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        counts = self._counts(parameters)
        for update in self.updates:
            parameters = parameters | update.draw(parameters, counts)
        return parameters

    def _counts(self, parameters: Parameters) -> Statistics:
        program, dyads, fresh = self.program.at(parameters), self.dyads, self.dyads.count.long()
        if isinstance(program, Topics):
            mixture, repeated = program.with_background(parameters), dyads.repeated
            own = parameters["urn_concentration"] * mixture_at(mixture, repeated.x, repeated.y)
            fresh[fresh > 1] = drawn_tables(repeated.count.long(), own)
        else:
            mixture = program.mixture(parameters, {})
        tables, aspects = (mixture.weights, mixture.items.T), program.classes
        by_row, by_column = (torch.zeros(table.shape, dtype=torch.float32) for table in tables)
        of_rows = program.concentrations("aspect_given_x", dyads.shape).expand(len(by_row), -1)
        scan(
            tuple(arrays(dyads.x.repeat_interleave(fresh), dyads.y.repeat_interleave(fresh))),  # type: ignore[arg-type]
            tuple(arrays(*tables)),  # type: ignore[arg-type]
            (of_rows.float().contiguous().numpy(), np.float32(program.smoothing)),
            SCANS,
            int(torch.randint(2**31, ())),
            tuple(arrays(by_row, by_column)),
        )
        by_row, by_column = by_row.double(), by_column.double()
        return {
            "aspect_given_x": by_row[:, :aspects],
            "y_given_aspect": by_column[:, :aspects].T.contiguous(),
            "y_given_background": by_column[:, aspects:].sum(1),
            "background_probability": torch.stack(
                [by_row[:, aspects:].sum(), by_row[:, :aspects].sum()]
            ),
        }
