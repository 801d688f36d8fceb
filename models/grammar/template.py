"""An aspect's mean shape. It centres the geometry's priors, and defines the pose of a parse."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from pgmm.models.grammar.scenes import Scenes

LAYOUTS = 64
TILT = 0.08  # radians; how far an upright object is expected to lean


@dataclass(frozen=True, eq=False)
class Template:
    """Where an aspect's nodes lie in the object's own frame. Each tensor has a value per node.

    Attributes:
        position: x + iy.
        log_size: log radius.
        angle: orientation in radians.
        position_spread, size_spread, angle_spread: their standard deviations.
    """

    position: Tensor
    log_size: Tensor
    angle: Tensor
    position_spread: Tensor
    size_spread: Tensor
    angle_spread: Tensor

    @classmethod
    def join(cls, templates: Sequence["Template"]) -> "Template":
        """All the nodes of several templates."""
        names = [field.name for field in fields(cls)]
        return cls(*(torch.cat([getattr(part, name) for part in templates]) for name in names))

    @classmethod
    def ring(cls, nodes: int) -> "Template":
        """Small nodes on the unit circle."""
        turn = torch.arange(nodes, dtype=torch.float64) * (2 * torch.pi / nodes)
        spread = torch.full_like(turn, 0.1)
        return cls(torch.exp(1j * turn), spread.log(), turn, spread, spread, spread)

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, nodes: slice | Tensor) -> "Template":
        return Template(*(getattr(self, field.name)[nodes] for field in fields(self)))

    def normalised(self) -> "Template":
        """Centred on the origin, with the nodes at a root-mean-square distance of one."""
        position = self.position - self.position.mean()
        unit = position.abs().square().mean().sqrt()
        return replace(
            self,
            position=position / unit,
            log_size=self.log_size - unit.log(),
            position_spread=self.position_spread / unit,
        )

    def layouts(self) -> Scenes:
        """A fixed sample of the shape's variations, with one feature for each node."""
        generator = torch.Generator().manual_seed(0)
        shape = (5, LAYOUTS // 2, len(self))
        noise = torch.randn(shape, generator=generator, dtype=torch.float64)
        x, y, size, angle, tilt = torch.cat([noise, -noise], 1)
        position = self.position + self.position_spread * torch.complex(x, y)
        tilt = TILT * tilt[:, :1]
        return Scenes.of_layouts(
            position * torch.exp(1j * tilt),
            self.log_size + self.size_spread * size,
            self.angle + self.angle_spread * angle + tilt,
        )

    def poses(self, scenes: Scenes, matched: Tensor, rotate: bool) -> tuple[Tensor, Tensor]:
        """The weighted least-squares poses G: a node at p is seen at ``centre + turn * p``.

        ``matched`` is ``(images, nodes)`` features, -1 where missing, with two or more present.
        Unless ``rotate``, ``turn`` is a positive scale.
        """
        weight = (matched >= 0) / self.position_spread**2
        weight = weight / weight.sum(1, keepdim=True)
        seen = scenes.position.gather(1, matched.clamp(min=0))
        seen_middle, own_middle = (weight * seen).sum(1), (weight * self.position).sum(1)
        own = self.position - own_middle[:, None]
        turn = (weight * own.conj() * seen).sum(1) / (weight * own.abs() ** 2).sum(1)
        scale = turn.abs().clamp(min=1e-6)
        turn = torch.polar(scale, turn.angle() * rotate)
        return seen_middle - turn * own_middle, turn
