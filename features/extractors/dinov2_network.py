"""One pass through DINOv2's vision transformer, straight from its checkpoint's tensors."""

import json
import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.resources import current
from pgmm.features.extractors.dinov2_weights import Checkpoint, checkpoint
from pgmm.features.extractors.linear_kernel import IntegerLinear

Layer = Callable[[Tensor], Tensor]
SCORES, MOST_SCORES = 2**19, 2**22  # of attention: taken at once if possible, and at most

_LOADING = threading.Lock()


class Network:
    """The network on a device. Several threads may call it at once.

    Args:
        products: how the blocks take theirs, as :func:`arithmetic` names it. The tokens themselves
            stay in single precision.
    """

    def __init__(self, stored: Checkpoint, device: str, products: str) -> None:
        config, self.device = stored.config(), device
        tensors = _Tensors(stored.tensors(), device, config.get("layer_norm_eps", 1e-6), products)
        self.blocks = [
            _Block(tensors, f"encoder.layer.{number}", config["num_attention_heads"])
            for number in range(config["num_hidden_layers"])
        ]
        self.norm = tensors.norm("layernorm")
        kernel, self.bias = tensors.pair("embeddings.patch_embeddings.projection")
        self.patch: int = kernel.shape[-1]
        self.kernel = kernel.permute(0, 2, 3, 1).flatten(1)
        places, self.leading = (
            tensors[f"embeddings.{n}"][0] for n in ("position_embeddings", "cls_token")
        )
        self.leading = self.leading + places[:1]
        if registers := "embeddings.register_tokens" in tensors.stored:
            self.leading = torch.cat([self.leading, tensors["embeddings.register_tokens"][0]])
        square = places[1:].unflatten(0, (math.isqrt(len(places) - 1), -1))
        self.places = lru_cache(32)(partial(_places, square, registers))

    @torch.inference_mode()
    def __call__(self, pixels: Array) -> tuple[Array, Array]:
        """The tokens, the class token first, and each head's last attention from it to each."""
        rows, columns = (side // self.patch for side in pixels.shape[:2])
        patches = torch.from_numpy(pixels).to(self.device).reshape(rows, self.patch, columns, -1)
        patches = patches.transpose(1, 2).reshape(rows * columns, -1)
        tokens = functional.linear(patches, self.kernel, self.bias) + self.places(rows, columns)
        tokens = torch.cat([self.leading, tokens])
        for block in self.blocks:
            query, key = block.update(tokens)
        products = (query[:, :1].float() * key.float()).sum(-1) / key.shape[-1] ** 0.5
        return self.norm(tokens).numpy(force=True), products.T.softmax(0).numpy(force=True)


def _places(square: Tensor, antialias: bool, rows: int, columns: int) -> Tensor:
    """The embeddings of the patches' positions, on another grid."""
    resized: Tensor = functional.interpolate(
        square.permute(2, 0, 1)[None], (rows, columns), mode="bicubic", antialias=antialias
    )
    return resized[0].flatten(1).T.contiguous()


class _Tensors:
    """Makes layers from a checkpoint's tensors."""

    def __init__(self, stored: dict[str, Tensor], device: str, eps: float, products: str) -> None:
        self.stored, self.device, self.eps, self.products = stored, device, eps, products

    def __getitem__(self, name: str) -> Tensor:
        return self.stored[name].to(self.device, torch.float32, copy=True)

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        weight, biased = self[f"{name}.weight"], f"{name}.bias" in self.stored
        return weight, self[f"{name}.bias"] if biased else weight.new_zeros(len(weight))

    def norm(self, name: str) -> Layer:
        weight, bias = self.pair(name)
        return lambda tokens: functional.layer_norm(tokens, weight.shape, weight, bias, self.eps)

    def linear(self, *names: str, scale: str = "", gelu: bool = False) -> Layer:
        """These layers side by side as one, times the tensor ``scale``."""
        weight, bias = map(torch.cat, zip(*map(self.pair, names), strict=True))
        if scale:
            weight, bias = self[scale][:, None] * weight, self[scale] * bias
        finish: Any = functional.gelu if gelu else lambda values: values
        if self.products == "int16":
            layer = IntegerLinear(weight.numpy(), bias.numpy())
            return lambda tokens: finish(torch.from_numpy(layer(tokens.numpy())))
        if self.products != "bfloat16":
            return lambda tokens: finish(functional.linear(tokens, weight, bias))
        # The two operators that torch's compiler uses. They spare a repacking in each call.
        one_dnn, bias = torch.ops.mkldnn, bias.bfloat16()
        packed = one_dnn._reorder_linear_weight(weight.bfloat16(), None)
        fused: Any = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda tokens: one_dnn._linear_pointwise(tokens.bfloat16(), packed, bias, *fused)


class _Block:
    """Attention, and then a perceptron. The largest model's is gated."""

    def __init__(self, tensors: _Tensors, at: str, heads: int) -> None:
        self.heads, self.gated = heads, f"{at}.mlp.weights_in.weight" in tensors.stored
        inner, outer = ("weights_in", "weights_out") if self.gated else ("fc1", "fc2")
        self.norm1, self.norm2 = tensors.norm(f"{at}.norm1"), tensors.norm(f"{at}.norm2")
        self.roles = tensors.linear(
            *(f"{at}.attention.attention.{role}" for role in ("query", "key", "value"))
        )
        self.mix = tensors.linear(
            f"{at}.attention.output.dense", scale=f"{at}.layer_scale1.lambda1"
        )
        self.widen = tensors.linear(f"{at}.mlp.{inner}", gelu=not self.gated)
        self.narrow = tensors.linear(f"{at}.mlp.{outer}", scale=f"{at}.layer_scale2.lambda1")

    def update(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Change the tokens in place. Returns each head's queries and keys."""
        roles = self.roles(self.norm1(tokens)).unflatten(1, (3, self.heads, -1))
        query, key, value = roles.permute(1, 2, 0, 3).contiguous()
        tokens += self.mix(_attend(query, key, value).transpose(0, 1).flatten(1))
        hidden = self.widen(self.norm2(tokens))
        if self.gated:
            gate, hidden = hidden.chunk(2, 1)
            hidden = functional.silu(gate) * hidden
        tokens += self.narrow(hidden)
        return query, key


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """In bfloat16, plain products over a few heads at a time beat torch's fused kernel."""
    scores = key.shape[1] ** 2
    if key.dtype != torch.bfloat16 or scores > MOST_SCORES:
        return functional.scaled_dot_product_attention(query[None], key[None], value[None])[0]
    # Centring changes no softmax, and keeps the scores small enough for bfloat16's few digits.
    key = (key - key.mean(1, keepdim=True)).mul_(key.shape[2] ** -0.5)
    groups = zip(*(x.split(max(SCORES // scores, 1)) for x in (query, key, value)), strict=True)
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in groups])


def arithmetic() -> str:
    """How the current device takes the products. bfloat16 needs a processor that has it.

    The kernel for integers is laid out for AVX2, so wider vectors are left to torch.
    """
    if current().device != "cpu":
        return "cuda"
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    if native and torch.backends.mkldnn.is_available():
        return "bfloat16"
    return "int16" if torch.backends.cpu.get_cpu_capability() == "AVX2" else "float32"


def network(weights: str) -> Network:
    """The one for these weights on the current device."""
    with _LOADING:
        return _network(checkpoint(weights), current().device, arithmetic())


@lru_cache(4)
def _network(stored: Checkpoint, device: str, products: str) -> Network:
    try:
        return Network(stored, device, products)
    except (KeyError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(
            f"{stored.folder}: DINOv2's weights are damaged or incomplete ({error}); "
            "delete them, and get them again"
        ) from error
