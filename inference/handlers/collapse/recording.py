"""Reading a running dyadic program: its enumerated sites, and the terms that depend on them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pgmm.inference.handlers.outer_stack import (
    UnsupportedProgramError,
    apply_outer_values,
    same_values,
)
from pgmm.inference.handlers.scoring import Watcher, site_table
from pgmm.models.protocol import PAIRS, CoupledSite, PathSite, RepeatSite, TableSite, structure_of


class ClassTerm(NamedTuple):
    """A hidden site. ``computed`` is its log probability, unless it makes an ``offer``."""

    name: str
    distribution: Any
    value: Tensor
    computed: Tensor | None
    offer: TableSite | PathSite | None

    def log_prob(self) -> Tensor:
        """The site's log probability, in plain torch."""
        return self.distribution.log_prob(self.value) if self.computed is None else self.computed


@dataclass(eq=False)
class Latent:
    """An enumerated site, with the terms of its plate.

    Attributes:
        value: what the program was given: the classes along the first axis.
        index: which members of the plate this run holds.
    """

    name: str
    classes: int
    value: Tensor
    plate: Any
    index: Tensor
    scale: Any
    terms: list[ClassTerm] = field(default_factory=list)

    def tables(self, log_probs: list[Tensor]) -> list[Tensor]:
        """The log probabilities that depend on this class, each as ``(members, classes)``."""
        shape = *self.value.shape[:-1], len(self.index)
        return [each.expand(shape).reshape(self.classes, -1).T for each in log_probs]

    def logits(self, log_probs: list[Tensor]) -> Tensor:
        """The ``(members, classes)`` sum of those log probabilities."""
        tables = self.tables(log_probs)
        return sum(tables[-2::-1], tables[-1]).contiguous()


class Recorder(Messenger):
    """Gives each enumerated site its values, and hides and records what depends on them.

    In the plate of pairs a site gets only its first value, so that nothing large is built, unless
    the run is of a ``chunk`` of that plate.
    """

    def __init__(self, chunk: Tensor | None = None, watcher: Watcher | None = None) -> None:
        super().__init__()
        self.chunk, self.watcher = chunk, watcher
        self.latents: dict[str, Latent] = {}  # by plate
        self.coupled: tuple[str, CoupledSite] | None = None
        self.repeats: dict[str, RepeatSite] = {}
        self.values: dict[str, Tensor] = {}  # of the sites that stay visible
        self._hidden: set[str] = set()

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            if msg["name"] == PAIRS and self.chunk is not None:
                msg["value"] = self.chunk
            return
        enumerated = bool(msg["infer"].get("enumerate"))
        if enumerated or self.latents:
            apply_outer_values(self, msg)
        if enumerated and msg["value"] is None:
            self._enumerate(msg)
        if not self.latents:
            return
        if msg["value"] is None:
            if len(msg["fn"].batch_shape) > 1:
                raise UnsupportedProgramError(
                    f"the latent site {msg['name']!r} depends on a class or has two plates; "
                    "observe it, or sample it before the classes"
                )
        elif isinstance(offer := structure_of(msg["fn"], msg["value"]), CoupledSite):
            self._couple(msg, offer)
        elif isinstance(offer, RepeatSite) and msg["mask"] is None and same_values(msg["scale"], 1):
            self._hide(msg)
            self.repeats[msg["name"]] = offer
        else:
            usable = isinstance(offer, TableSite | PathSite) and msg["mask"] is None
            self._record(msg, offer if usable else None)

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] not in self._hidden:
            self.values[msg["name"]] = msg["value"]

    def _hide(self, msg: Any) -> None:
        msg["stop"] = msg["done"] = True
        self._hidden.add(msg["name"])

    def _enumerate(self, msg: Any) -> None:
        name, plates = msg["name"], msg["cond_indep_stack"]
        if [plate.dim for plate in plates] != [-1] or plates[0].name in self.latents:
            raise UnsupportedProgramError(
                f"the enumerated site {name!r} must be alone in one plate, at dimension -1"
            )
        if msg["mask"] is not None or msg["fn"].event_shape or len(msg["fn"].batch_shape) > 1:
            raise UnsupportedProgramError(
                f"the enumerated site {name!r} must be a scalar, without a mask, and independent "
                "of other enumerated sites"
            )
        [plate], support = plates, msg["fn"].enumerate_support(expand=False)
        shown = support[:1] if plate.name == PAIRS and self.chunk is None else support
        msg["value"] = value = shown.reshape(-1, *[1] * (len(self.latents) + 1))
        index = self.values[plate.name]
        if self.watcher:
            self.watcher.enumerated(len(support))
        self.latents[plate.name] = Latent(name, len(support), value, plate, index, msg["scale"])

    def _record(self, msg: Any, offer: TableSite | PathSite | None) -> None:
        name, distribution, value = msg["name"], msg["fn"], msg["value"]
        plates = [plate.name for plate in msg["cond_indep_stack"]]
        own = value.shape[: value.dim() - len(distribution.event_shape)]
        shape = np.broadcast_shapes(own, distribution.batch_shape, np.shape(msg["scale"]))
        computed = None
        if offer is None:
            computed = site_table(name, distribution, value, self.watcher)[0]
            computed = scale_and_mask(computed, mask=msg["mask"])
            shape = np.broadcast_shapes(shape, computed.shape)
        elif self.watcher:
            self.watcher.offered(name, offer)
        if len(shape) <= 1:
            return
        latent = self.latents.get(plates[0]) if len(plates) == 1 else None
        if latent is None or shape[:-1] not in (latent.value.shape[:-1], (1,) * len(shape[:-1])):
            raise UnsupportedProgramError(
                f"the site {name!r} has the shape {tuple(shape)} in the plates {plates}; a site "
                "that depends on a class must be in that class's plate, and in no other"
            )
        if not same_values(msg["scale"], latent.scale):
            raise UnsupportedProgramError(
                f"the site {name!r} is scaled unlike {latent.name!r}; "
                "scale them alike, or multiply the factor's value instead"
            )
        self._hide(msg)
        latent.terms.append(ClassTerm(name, distribution, value, computed, offer))

    def _couple(self, msg: Any, offer: CoupledSite) -> None:
        sides = [*self.latents.values()]
        whole = all(side.plate.size == side.plate.full_size for side in sides)
        plain = msg["mask"] is None and not msg["cond_indep_stack"] and self.coupled is None
        unscaled = all(same_values(scale, 1) for scale in (msg["scale"], *(s.scale for s in sides)))
        given = len(sides) == 2 and all(map(same_values, offer.classes, (s.value for s in sides)))
        if not (whole and plain and unscaled and given):
            raise UnsupportedProgramError(
                f"the site {msg['name']!r} needs the clusters of all rows and then of all columns, "
                "both free or both conditioned, without a scale, mask or subsample"
            )
        self._hide(msg)
        self.coupled = msg["name"], offer
        if self.watcher:
            even = [torch.ones(len(s.index), s.classes).double() / s.classes for s in sides]
            self.watcher.offered(msg["name"], partial(offer.expected_log_prob, *even))
