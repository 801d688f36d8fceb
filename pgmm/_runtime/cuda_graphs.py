"""A small network's gradient on a GPU, where launching the kernels one by one costs the most."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters


class _Recording(NamedTuple):
    graph: Any
    inputs: list[Tensor]
    gradient: Tensor


class GraphedGradient:
    """That of ``function(network, *tensors)``, replayed from a CUDA graph for each input shape.

    The network and the gradients for its weights stay on the CPU. One thread may call at a time.
    """

    def __init__(self, function: Callable[..., Tensor], network: nn.Module, device: str) -> None:
        self._function, self._device = function, device
        self._weights, self._copy = [*network.parameters()], deepcopy(network).to(device)
        self._vector = parameters_to_vector(self._copy.parameters()).detach()
        vector_to_parameters(self._vector, self._copy.parameters())  # which makes them its views
        self._recordings: dict[tuple[Any, ...], _Recording] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        with torch.cuda.stream(self._stream):
            self._vector.copy_(parameters_to_vector(self._weights).detach())
            if (kind := tuple((x.shape, x.dtype) for x in tensors)) not in self._recordings:
                self._recordings[kind] = self._record([x.to(self._device) for x in tensors])
            graph, inputs, gradient = self._recordings[kind]
            for own, given in zip(inputs, tensors, strict=True):
                own.copy_(given)
            graph.replay()
            pieces = gradient.cpu().split([weight.numel() for weight in self._weights])
        return tuple(map(Tensor.view_as, pieces, self._weights))

    def _record(self, inputs: list[Tensor]) -> _Recording:
        """Other threads may use the GPU meanwhile."""
        self._gradient(inputs)  # the libraries set themselves up, which cannot be recorded
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, self._gradient(inputs))

    def _gradient(self, inputs: list[Tensor]) -> Tensor:
        value = self._function(self._copy, *inputs)
        parts = torch.autograd.grad(value, [*self._copy.parameters()])
        return torch.cat([part.flatten() for part in parts])
