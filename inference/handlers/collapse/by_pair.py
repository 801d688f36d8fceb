"""Summing out a class for each observation, without a table of pairs × classes."""

import math
from collections.abc import Callable
from functools import reduce

import torch
from pyro import poutine
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pgmm.inference.handlers.collapse.draws import drawn_pairs, drawn_rows, drawn_shares
from pgmm.inference.handlers.collapse.recording import Latent, Recorder
from pgmm.inference.handlers.collapse.sums import tempered_pairs, tempered_total
from pgmm.inference.handlers.drawing import is_drawing, repeats_of
from pgmm.inference.handlers.outer_stack import same_values
from pgmm.models.protocol import PAIRS, CountTable, TableSite

CHUNK = 2**19  # entries of pairs × classes that are held at once


def total_by_shard(latent: Latent, dyads: CountTable, beta: float) -> Tensor | None:
    """The scaled total of :func:`sum_by_pair`, if the plate is just the table's counted pairs."""
    sides = _two_tables(latent)
    if not sides or not same_values(latent.scale, 1 if dyads.all_ones else dyads.count):
        return None
    (x, left), (y, right) = sides if same_values(sides[0][0], dyads.x) else sides[::-1]
    if not (same_values(x, dyads.x) and same_values(y, dyads.y)):
        return None
    if (len(left), len(right)) != dyads.shape:
        return None
    figures = tempered_total(left, right, dyads, beta)
    return figures[0] if _in_range(figures[1:], left.dtype, beta) else None


def drawn_total(latent: Latent) -> Tensor | None:
    """The scaled total with the gradients of a draw, if every term is a table."""
    if not (sides := _two_tables(latent)):
        return None
    (x, left), (y, right) = sides
    return drawn_pairs(left, right, x, y, repeats_of(latent.name, latent.scale, len(x)))


def _in_range(log_prob: Tensor, precision: torch.dtype, beta: float) -> bool:
    limit = -0.7 * math.log(torch.finfo(precision).tiny) / max(beta, 1)
    least, most = log_prob.detach().aminmax()
    return bool(least.item() > -limit and most.item() < limit)


def sum_by_pair(run: Callable[[], object], recorder: Recorder, beta: float) -> Tensor:
    """(1/β) log Σ_a (the product of the terms)^β, for each pair.

    Where every term is a table over one side and the class, the kernel sums them. Otherwise,
    or if that leaves the floats' range, ``run`` runs the program again on chunks of its pairs.
    """
    latent = recorder.latents[PAIRS]
    if not is_drawing() and (sides := _two_tables(latent)):
        (x, left), (y, right) = sides
        log_prob = tempered_pairs(left, right, x, y, beta)
        if _in_range(log_prob, log_prob.dtype, beta):
            return log_prob

    def of_chunk(index: Tensor) -> Tensor:
        with (
            poutine.block(),
            poutine.condition(data=values),
            Recorder(index, recorder.watcher) as again,
        ):
            run()
        part = again.latents[PAIRS]
        logits = part.logits([term.log_prob() for term in part.terms])
        if is_drawing():
            repeats = repeats_of(part.name, part.scale, len(index))
            return drawn_rows(logits, drawn_shares(logits, repeats))
        return (beta * logits).logsumexp(1) / beta

    values = {name: value for name, value in recorder.values.items() if name != PAIRS}
    if latent.plate.size != latent.plate.full_size:  # Pyro fixes a minibatch's size
        return of_chunk(latent.index)
    chunks = latent.index.split(max(CHUNK // latent.classes, 1))
    if recorder.watcher or is_drawing():  # a second run would be noted twice, or differ
        return torch.cat([*map(of_chunk, chunks)])
    return torch.cat([checkpoint(of_chunk, chunk, use_reentrant=False) for chunk in chunks])


def _two_tables(latent: Latent) -> list[tuple[Tensor, Tensor]]:
    """Two indexes, each with the ``(members, classes)`` potentials that it reads.

    The program saw only the first class, so nothing can be known of an index that it worked out
    from that. An offer must hold the site's value itself.
    """
    sides: list[tuple[Tensor, Tensor]] = []
    shared = []
    for offer in (term.offer for term in latent.terms):
        if not isinstance(offer, TableSite):
            return []
        table, index, classes = offer
        if index is latent.value:
            table, index, classes = table.T, classes, index
        if classes is not latent.value or index.dim() > 1 or table.shape[1] != latent.classes:
            return []
        if index.shape != latent.index.shape:
            shared.append(table[index])
            continue
        for number, (other, earlier) in enumerate(sides):
            if earlier.shape == table.shape and same_values(other, index):
                sides[number] = index, table * earlier
                break
        else:
            sides.append((index, table))
    if len(sides) != 2:
        return []
    (x, left), right = sides
    return [(x, reduce(torch.mul, shared, left)), right]
