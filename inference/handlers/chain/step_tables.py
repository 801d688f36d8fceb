"""A recorded chain's terms, added up into tables over one, two and three steps."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pgmm.inference.handlers.chain.recording import ChainTerm, Recording, Variable
from pgmm.inference.handlers.chain.stretch import Stretch, refusal
from pgmm.inference.handlers.outer_stack import UnsupportedProgramError, same_values

MOST_ENTRIES = 2**28  # of the tables: 2 GB


@dataclass(frozen=True, eq=False)
class StepTables:
    """A site of the recording has one step, or many if it is a stretch's."""

    recording: Recording

    @cached_property
    def sizes(self) -> Tensor:
        """Each site's number of states. There are at least two sites."""
        sizes = [variable.size for variable in self.recording.chain]
        return torch.tensor(sizes + [1] * (2 - len(sizes)))

    @cached_property
    def repeats(self) -> Tensor:
        """Each site's number of steps."""
        repeats = torch.ones_like(self.sizes)
        for stretch in self.recording.stretches:
            self._check(stretch)
            repeats[stretch.step] = stretch.count - 2
        return repeats

    @cached_property
    def site_of(self) -> Tensor:
        """The number of the site that each step belongs to."""
        return torch.repeat_interleave(self.repeats)

    @cached_property
    def order(self) -> int:
        """How many steps back a term reaches."""
        terms = [term for term in self.recording.terms if term.steps]
        many = {stretch.step for stretch in self.recording.stretches}
        for term in terms if many else ():
            if term.span > 2 or (term.span > 1 and term.steps[-1] in many):
                raise refusal(term.name, "depends on a state that is not the one before")
        return max((term.span - 1 for term in terms), default=0)

    def summed(self, span: int, shared: bool = False) -> tuple[Tensor, Tensor]:
        """``(images, branches, slots, *states)`` for the terms that end at a step, and its slot.

        The first two sizes are 1 if no term varies along them. If ``shared``, the steps of a
        stretch have one slot where they can.
        """
        pieces, steps = self._pieces(span), len(self.site_of)
        shared = shared and all(len(table) == len(sites) for sites, table in pieces)
        first = torch.arange(len(self.sizes)) if shared else self.repeats.cumsum(0) - self.repeats
        batch = torch.broadcast_shapes((1, 1), *(table.shape[1:3] for _, table in pieces))
        shape = *batch, *[width := int(self.sizes.max())] * span
        total = torch.zeros(len(first) if shared else steps, *shape, dtype=torch.float64)
        for number, (sites, table) in enumerate(pieces):
            places, count = first[sites], 1 if shared else int(self.repeats[sites[0]])
            if number < len(self._stretched[span]):
                places = places + torch.arange(count)
            elif not shared:
                places = places + self.repeats[sites] - 1
            own = [self.recording.chain[sites[0] - back].size for back in range(span)]
            if min(own) < width:
                padding = [side for size in own for side in (0, width - size)]
                table = torch.nn.functional.pad(table.expand(-1, -1, -1, *own[::-1]), padding)
            total = total.index_add(0, places, table.expand(len(places), *shape))
        return total.movedim(0, 2), self.site_of if shared else torch.arange(steps)

    def check_size(self) -> None:
        """Refuse a chain whose tables would be too large."""
        recording = self.recording
        entries = recording.images * recording.branches * len(self.site_of)
        entries *= int(self.sizes.max()) ** (1 if recording.stretches else self.order + 1)
        if entries > MOST_ENTRIES:
            raise UnsupportedProgramError(
                f"this chain needs tables of {entries:,} entries, and the limit is "
                f"{MOST_ENTRIES:,}. Use fewer images or candidates; on a grammar, write your "
                "factors as NodeFactor, PairFactor or TripletFactor"
            )

    def _pieces(self, span: int) -> list[tuple[list[int], Tensor]]:
        """Tables with the sites at which they end. Those that are laid out alike go together."""
        chain, alike = self.recording.chain, defaultdict(list)
        for term in self.recording.terms:
            if term.steps and term.span == span:
                window, table = chain[term.steps[0] : term.steps[-1] + 1], term.log_prob()
                alike[table.shape, *((each.dim, each.size) for each in window)].append(
                    (term, table)
                )
        pieces = [*self._stretched[span]]
        for pairs in alike.values():
            terms, tables = zip(*pairs, strict=True)
            window = chain[terms[0].steps[0] : terms[0].steps[-1] + 1]
            stacked = self.recording.laid_out(terms, torch.stack(tables), window)
            pieces.append(([term.steps[-1] for term in terms], stacked))
        return pieces

    @cached_property
    def _stretched(self) -> dict[int, list[tuple[list[int], Tensor]]]:
        """By span, the stretches' tables without their last step."""
        found = defaultdict(list)
        for stretch in self.recording.stretches:
            before, own, last = self.recording.chain[stretch.step - 1 : stretch.step + 2]
            for term, again in zip(stretch.terms, stretch.last, strict=True):
                span = 1 + (before in term.scope or own in again.scope)
                table = self._table(
                    term, stretch.by_step(term.name, term.log_prob()), [before, own][-span:]
                )
                expected = self._table(again, again.log_prob()[None], [own, last][-span:])
                if not torch.allclose(table[-1], expected[0], rtol=1e-3, atol=1e-4):
                    raise refusal(again.name, "depends on something else that the loop changes")
                found[span].append(([stretch.step], table[:-1] if len(table) > 1 else table))
        return found

    def _table(self, term: ChainTerm, tables: Tensor, window: list[Variable]) -> Tensor:
        if not {*term.steps} <= {each.step for each in window}:
            raise refusal(term.name, "depends on a state that is not the one before")
        return self.recording.laid_out([term] * len(tables), tables, window)

    def _check(self, stretch: Stretch) -> None:
        sites = self.recording.chain[max(stretch.step - 1, 0) : stretch.step + 2]
        passes = [[term.name for term in each] for each in (stretch.terms, stretch.last)]
        drawn = [[name for name in each if name in self.recording.variables] for each in passes]
        name = next(iter(drawn[0] or passes[0]), "?")
        if not stretch.finished or len(passes[0]) != len(passes[1]):
            raise refusal(name, "is in a loop that is left early, or whose sites vary")
        if len(sites) < 3 or drawn != [[each.name] for each in sites[1:]]:
            raise refusal(name, "is not the one enumerated site of each step")
        if not all(same_values(each.value.flatten(), each.support()) for each in sites):
            raise refusal(name, "has candidates")
        if len({each.size for each in sites}) > 1:
            raise refusal(name, "has other states than at the first step")
