"""The two-sided model's distribution of a whole table, and its mean field."""

from dataclasses import replace

import torch
from torch import Tensor

from pgmm._runtime.errors import InputError
from pgmm.models.dyadic.dyads import Dyads
from pgmm.models.lazy import LazyDistribution
from pgmm.models.protocol import CoupledSite


class BlockPoisson(LazyDistribution):
    """Every cell of a table, with n(x,y) ~ Poisson(n(x) P(y) φ(c(x), d(y))).

    The value is the counts of ``dyads``. All other cells are zero, and are summed in blocks.
    """

    def __init__(
        self, dyads: Dyads, y_share: Tensor, association: Tensor, clusters: tuple[Tensor, Tensor]
    ) -> None:
        self.dyads, self.y_share, self.association = dyads, y_share, association
        self.clusters = clusters
        super().__init__((), dyads.count.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if any(cluster.dim() > 1 for cluster in self.clusters):
            raise InputError(
                "the two sides' clusters cannot be enumerated together; "
                "wrap the program in pgmm.inference.Collapse, which gives a mean-field bound"
            )
        dyads = self._seen(value)
        rows, columns = self.clusters
        blocks = self.association.new_zeros(self.association.shape)
        events = blocks.index_put((rows[dyads.x], columns[dyads.y]), value.to(blocks), True)
        exposure = torch.outer(
            blocks[:, 0].index_add(0, rows, self.dyads.row_totals.to(blocks)),
            blocks[0].index_add(0, columns, self.y_share.to(blocks)),
        )
        return self.log_prob_of_blocks(events, exposure, dyads)

    def structure(self, value: Tensor) -> CoupledSite:
        """The site's structure at this value, as ``Collapse`` reads it."""
        return _BlockField(self, self._seen(value))

    def _seen(self, value: Tensor) -> Dyads:
        return self.dyads if value is self.dyads.count else replace(self.dyads, count=value)

    def log_prob_of_blocks(self, events: Tensor, exposure: Tensor, seen: Dyads) -> Tensor:
        """From each block's count, and its expected count at φ = 1. It is linear in both."""
        association = self.association.double()
        return (
            torch.xlogy(seen.row_totals, self.dyads.row_totals.double()).sum()
            + torch.xlogy(seen.transposed.row_totals, self.y_share.double()).sum()
            + (events * association.log() - exposure * association).sum()
            - seen.log_factorials
        )


class _BlockField(CoupledSite):
    """The log probability is linear in each side's memberships."""

    def __init__(self, blocks: BlockPoisson, seen: Dyads) -> None:
        self.blocks, self.seen, self.classes = blocks, seen, blocks.clusters
        self._latest: tuple[Tensor, Tensor] | None = None

    def row_logits(self, own: Tensor, columns: Tensor) -> Tensor:
        totals, share, rate = self._constants(own)
        return own + self._by_row(columns) @ rate.log().T - totals.outer(rate @ (share @ columns))

    def column_logits(self, own: Tensor, rows: Tensor) -> Tensor:
        totals, share, rate = self._constants(own)
        events = self.seen.transposed.times(rows) @ rate.log()
        return own + events - share.outer(totals @ rows @ rate)

    def expected_log_prob(self, rows: Tensor, columns: Tensor) -> Tensor:
        totals, share, _ = self._constants(rows)
        exposure = torch.outer(totals @ rows, share @ columns)
        return self.blocks.log_prob_of_blocks(rows.T @ self._by_row(columns), exposure, self.seen)

    def _constants(self, like: Tensor) -> list[Tensor]:
        blocks = self.blocks
        constants = blocks.dyads.row_totals, blocks.y_share, blocks.association.detach()
        return [each.to(like.dtype) for each in constants]

    def _by_row(self, columns: Tensor) -> Tensor:
        """Each row's count in each cluster of y. The bound needs the last one again."""
        if self._latest is None or self._latest[0] is not columns:
            self._latest = columns, self.seen.times(columns)
        return self._latest[1]
