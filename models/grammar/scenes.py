"""Features as the model sees them: padded batches, in units of their frames."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm.models.protocol import IMPOSSIBLE


def as_double(values: Array | Tensor | float | list[float]) -> Tensor:
    """A tensor in the precision that the grammar works in."""
    return torch.as_tensor(values, dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class Scenes:
    """The features of several photos. Tensors are ``(images, features)`` unless stated.

    Each photo's frame has its middle at the origin and an area of one, so nothing in the model
    depends on where a frame lies or how large it is.

    Attributes:
        count: the number of real features N_τ, ``(images,)``. Any more are padding.
        position: x + iy, with y downwards.
        log_size: log radius.
        angle: orientation in radians.
        appearance: ``(images, features, dimensions)``.
        appearance_background: the background's log density of the appearance.
        size_background: the background's log density of the log size.
        owner: the category that owns a scene's features, ``(images,)``, above an ownership layer.
        mirrored_appearance, mirrored_background: the appearance and its background density in a
            mirror, if a mirror changes them.
    """

    count: Tensor
    position: Tensor
    log_size: Tensor
    angle: Tensor
    appearance: Tensor
    appearance_background: Tensor
    size_background: Tensor
    owner: Tensor | None = None
    mirrored_appearance: Tensor | None = None
    mirrored_background: Tensor | None = None

    @classmethod
    def of_layouts(cls, position: Tensor, log_size: Tensor, angle: Tensor) -> "Scenes":
        """Scenes that have geometry alone."""
        zeros = torch.zeros_like(log_size)
        count = torch.full((len(position),), position.shape[1])
        return cls(count, position, log_size, angle, zeros[..., None], zeros, zeros)

    def __len__(self) -> int:
        return len(self.count)

    def __getitem__(self, images: slice | Tensor) -> "Scenes":
        return self._mapped(lambda column: column[images])

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """As numpy's arrays, which travel to a worker without the copies that tensors make."""
        own = {name: column for name, column in vars(self).items() if column is not None}
        if not all(type(c) is Tensor and c.is_cpu and not c.requires_grad for c in own.values()):
            return super().__reduce_ex__(protocol)
        return _from_arrays, ({name: column.numpy(force=True) for name, column in own.items()},)

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Scenes":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Scenes(**{name: change(own) for name, own in columns.items() if own is not None})

    def selected(self, images: list[int], features: list[Tensor]) -> "Scenes":
        """Some features of each of some images."""
        count = torch.tensor([*map(len, features)])
        index = torch.nn.utils.rnn.pad_sequence([*features, count.new_zeros(1)], batch_first=True)
        rows = torch.tensor(images)
        some = self._mapped(lambda c: c[rows[:, None], index[:-1]] if c.dim() > 1 else c[rows])
        return replace(some, count=count)

    @property
    def has_mirror(self) -> bool:
        """Whether they hold the appearances that a mirror would show."""
        return self.mirrored_appearance is not None

    def plain(self) -> "Scenes":
        """These scenes without the appearances that a mirror would show."""
        return replace(self, mirrored_appearance=None, mirrored_background=None)

    def faced(self, mirrored: Tensor) -> "Scenes":
        """The plain scenes, with the images that are marked as ``mirrored`` flipped back."""
        if not mirrored.any():
            return self.plain()
        images, zero = mirrored.nonzero(), torch.tensor(0)
        seen = Parts(self, images, torch.arange(self.width), zero, zero, zero, mirrored[images])
        flipped = {
            name: getattr(self, name).index_copy(0, images[:, 0], getattr(seen, name))
            for name in ("position", "angle", "appearance", "appearance_background")
        }
        return replace(self.plain(), **flipped)

    def layouts(self) -> "Scenes":
        """Without the appearance vectors, which are most of what selecting images would copy."""
        return replace(self.plain(), appearance=self.appearance[..., :0])

    def widened(self) -> "Scenes":
        """These scenes with one more feature of padding."""
        return self._mapped(
            lambda c: torch.cat([c, torch.zeros_like(c[:, :1])], 1) if c.dim() > 1 else c
        )

    def listing(self, candidates: Tensor, kept: Tensor) -> tuple["Scenes", Tensor]:
        """These scenes with only the ``kept`` ones of ``candidates``, and those numbered anew.

        Both are ``(images, nodes, slots)``. The counts stay, since the other features are still
        background. One last feature stands for them all, and no node can take it.
        """
        images, slots = torch.arange(len(self))[:, None], candidates.flatten(1)
        used = torch.zeros_like(self.real).scatter_add(1, slots, kept.flatten(1))
        last = max(int(used.sum(1).max()), 1)
        order = used.argsort(dim=1, descending=True, stable=True)[:, :last]
        some = self._mapped(lambda c: c[images, order] if c.dim() > 1 else c).widened()
        for density in some.appearance_background, some.mirrored_background:
            if density is not None:
                density[:, -1] = -IMPOSSIBLE
        return some, torch.where(kept, (used.cumsum(1) - 1).gather(1, slots).view_as(kept), last)

    @property
    def width(self) -> int:
        """The padded number of features."""
        return self.position.shape[1]

    @property
    def real(self) -> Tensor:
        """Which features are not padding."""
        return torch.arange(self.width) < self.count[:, None]


def _from_arrays(columns: dict[str, Any]) -> Scenes:
    return Scenes(**{name: torch.tensor(column) for name, column in columns.items()})


@dataclass(frozen=True, eq=False)
class Parts:
    """Features matched to nodes: what a factor is given. All the tensors broadcast together.

    Attributes:
        scenes: the batch.
        image: the photo's place in the batch.
        feature: the feature's place in the photo.
        aspect: the aspect that the node belongs to.
        node: the node's number within its aspect.
        row: the node's number among those of all aspects.
        mirrored: whether the object is, if it can be. What is seen is then flipped back.
    """

    scenes: Scenes
    image: Tensor
    feature: Tensor
    aspect: Tensor
    node: Tensor
    row: Tensor
    mirrored: Tensor | None = None

    @classmethod
    def of_features(cls, scenes: Scenes, image: Tensor, feature: Tensor) -> "Parts":
        """Features that belong to no particular node."""
        return cls(scenes, image, feature, *[torch.tensor(0)] * 3)

    def gather(self, values: Tensor) -> Tensor:
        """These features' entries in an ``(images, features, ...)`` tensor."""
        return values[self.image, self.feature]

    @cached_property
    def position(self) -> Tensor:
        """The matched features' positions, as complex numbers x + iy."""
        own = self.gather(self.scenes.position)
        return own if self.mirrored is None else torch.where(self.mirrored, -own.conj(), own)

    @property
    def x(self) -> Tensor:
        """Rightwards from the frame's middle."""
        return self.position.real

    @property
    def y(self) -> Tensor:
        """Downwards from the frame's middle."""
        return self.position.imag

    @cached_property
    def log_size(self) -> Tensor:
        """The logs of the matched features' radii."""
        return self.gather(self.scenes.log_size)

    @cached_property
    def angle(self) -> Tensor:
        """The matched features' orientations, in radians."""
        own = self.gather(self.scenes.angle)
        return own if self.mirrored is None else torch.where(self.mirrored, torch.pi - own, own)

    @cached_property
    def appearance(self) -> Tensor:
        """Appearance vectors, along a further last axis."""
        own, other = self.gather(self.scenes.appearance), self.scenes.mirrored_appearance
        if self.mirrored is None or other is None:
            return own
        return torch.where(self.mirrored[..., None], self.gather(other), own)

    @cached_property
    def appearance_background(self) -> Tensor:
        """The background's log density of those."""
        own, other = self.gather(self.scenes.appearance_background), self.scenes.mirrored_background
        if self.mirrored is None or other is None:
            return own
        return torch.where(self.mirrored, self.gather(other), own)
