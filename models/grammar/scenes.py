"""Features as the model sees them: padded batches, in units of their frames."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from pgmm._runtime.arrays import Array


def as_double(values: Array | Tensor | float | list[float]) -> Tensor:
    """A tensor in the precision that the grammar works in."""
    return torch.as_tensor(values, dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class Scenes:
    """The features of several photos. Tensors are ``(images, features)`` unless stated.

    Each photo's frame has its middle at the origin and an area of one, so nothing in the model
    depends on where a frame lies or how large it is.

    Attributes:
        count: the number of real features N_τ, ``(images,)``. The rest are padding.
        position: x + iy, with y downwards.
        log_size: log radius.
        angle: orientation in radians.
        appearance: ``(images, features, dimensions)``.
        appearance_background: the background's log density of the appearance.
        size_background: the background's log density of the log size.
        owner: the category that owns each feature, if the grammar has an ownership layer.
    """

    count: Tensor
    position: Tensor
    log_size: Tensor
    angle: Tensor
    appearance: Tensor
    appearance_background: Tensor
    size_background: Tensor
    owner: Tensor | None = None

    @classmethod
    def of_layouts(cls, position: Tensor, log_size: Tensor, angle: Tensor) -> "Scenes":
        """Scenes that have geometry alone."""
        zeros = torch.zeros_like(log_size)
        count = torch.full((len(position),), position.shape[1])
        return cls(count, position, log_size, angle, zeros[..., None], zeros, zeros)

    def __len__(self) -> int:
        return len(self.count)

    def __getitem__(self, images: slice | Tensor) -> "Scenes":
        return Scenes(*(column[images] for column in self._columns()))

    def _columns(self) -> list[Tensor]:
        return [each for field in fields(self) if (each := getattr(self, field.name)) is not None]

    def selected(self, images: list[int], features: list[Tensor]) -> "Scenes":
        """Some features of each of some images."""
        count = torch.tensor([*map(len, features)])
        index = torch.nn.utils.rnn.pad_sequence([*features, count.new_zeros(1)], batch_first=True)
        rows = torch.tensor(images)[:, None]
        return Scenes(count, *(column[rows, index[:-1]] for column in self._columns()[1:]))

    def layouts(self) -> "Scenes":
        """Without the appearance vectors, which are most of what selecting images would copy."""
        return replace(self, appearance=self.appearance[..., :0])

    def to(self, device: str) -> "Scenes":
        """The same on a device."""
        return Scenes(*(column.to(device) for column in self._columns()))

    def widened(self) -> "Scenes":
        """With one more feature of padding."""
        count, *columns = self._columns()
        return Scenes(count, *(torch.cat([c, torch.zeros_like(c[:, :1])], 1) for c in columns))

    @property
    def width(self) -> int:
        """The padded number of features."""
        return self.position.shape[1]

    @property
    def real(self) -> Tensor:
        """Which features are not padding."""
        return torch.arange(self.width) < self.count[:, None]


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
        mirrored: whether the object is, if it can be. Positions and angles are then flipped back.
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
        """x + iy."""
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
        """Log radius."""
        return self.gather(self.scenes.log_size)

    @cached_property
    def angle(self) -> Tensor:
        """Orientation in radians."""
        own = self.gather(self.scenes.angle)
        return own if self.mirrored is None else torch.where(self.mirrored, torch.pi - own, own)

    @cached_property
    def appearance(self) -> Tensor:
        """Appearance vectors, along a further last axis."""
        return self.gather(self.scenes.appearance)
