"""Loading DINOv2, and one pass through it."""

import os
import threading
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pgmm._runtime.arrays import Array
from pgmm._runtime.errors import InputError
from pgmm._runtime.resources import current

_LOADING = threading.Lock()


class Network:
    """The network on a device. Several threads may call it at once.

    Where the processor has bfloat16 arithmetic, the linear layers use it, which is about three
    times as fast.
    """

    def __init__(self, model: Any, device: str, halved: bool) -> None:
        self.model, self.device, self.halved = model.to(device), torch.device(device), halved
        self.patch: int = model.config.patch_size
        for module in model.encoder.modules() if halved else ():
            if isinstance(module, torch.nn.Linear):
                module.bfloat16()

    @torch.inference_mode()
    def __call__(self, pixels: Array) -> tuple[Array, Array]:
        """The tokens, the class token first, and each head's last attention from it to each."""
        inputs = torch.from_numpy(pixels).to(self.device).permute(2, 0, 1)[None]
        tokens, layers = self.model.embeddings(inputs), self.model.encoder.layer
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.halved):
            for layer in layers:
                before, outputs = tokens, layer(tokens)
                tokens = outputs[0] if isinstance(outputs, tuple) else outputs
            attention = self._attention(layers[-1], before[0])
        return self.model.layernorm(tokens)[0].numpy(force=True), attention.numpy(force=True)

    def _attention(self, layer: Any, tokens: Tensor) -> Tensor:
        """One row of it. Asking the layers for theirs would rule out the fused kernel."""
        query, key, *_ = (m for m in layer.attention.modules() if isinstance(m, torch.nn.Linear))
        tokens, heads = layer.norm1(tokens), self.model.config.num_attention_heads
        products = (query(tokens[:1]).float() * key(tokens).float()).unflatten(1, (heads, -1))
        return (products.sum(-1) / products.shape[-1] ** 0.5).softmax(0)  # type: ignore[no-any-return]


def network(weights: str) -> Network:
    """The one for these weights on the current device."""
    with _LOADING:
        return _network(weights, current().device)


@cache
def _network(weights: str, device: str) -> Network:
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return Network(load_weights(weights), device, halved=native and device == "cpu")


def load_weights(weights: str) -> Any:
    """The model of ``transformers``, from a folder or the hub."""
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "DINOv2 features need the extra `deep`; in pgmm's folder, pip install '.[deep]'"
        ) from error
    is_path = os.path.isabs(weights) or weights.startswith(".") or weights.count("/") > 1
    if is_path and not os.path.isfile(os.path.join(weights, "config.json")):
        raise InputError(
            f"{weights}: DINOv2's weights cannot be loaded, as this is no folder with a "
            "config.json; give their folder as --weights, or as Dinov2(weights=...)"
        )
    logging = transformers.utils.logging
    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    options: dict[str, Any] = {"use_safetensors": True, "trust_remote_code": False}
    try:
        try:  # without asking the hub, where the weights are here already
            model = transformers.AutoModel.from_pretrained(
                weights, local_files_only=True, **options
            )
        except OSError:
            model = transformers.AutoModel.from_pretrained(weights, **options)
    except Exception as error:  # the hub's clients raise many kinds
        raise InputError(
            f"{weights}: DINOv2's weights cannot be loaded from a folder or the hub "
            f"({str(error).partition(chr(10))[0][:200]}); "
            "go online once, or run `hf download facebook/dinov2-small --local-dir DIR` elsewhere "
            "and give that folder as --weights, or as Dinov2(weights=...)"
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()
    if not model.config.model_type.startswith("dinov2"):
        raise InputError(f"{weights}: is a {model.config.model_type}; give a DINOv2 model")
    return model.eval()
