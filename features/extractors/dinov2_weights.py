"""Finding DINOv2's checkpoint, in a folder or on the Hugging Face hub, and reading it."""

import hashlib
import json
import os
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pgmm._runtime.errors import InputError

CONFIG, TENSORS = "config.json", "model*.safetensors"  # a large model has several of the second
REMEDY = "give their folder as --weights, or as Dinov2(weights=...)"

_FINDING = threading.Lock()


@dataclass(frozen=True)
class Checkpoint:
    """A folder in the format of ``transformers``, and a digest of what its files hold."""

    folder: Path
    digest: str

    def config(self) -> dict[str, Any]:
        """The network's configuration, as its checkpoint gives it."""
        config: dict[str, Any] = json.loads((self.folder / CONFIG).read_bytes())
        if not str(kind := config.get("model_type")).startswith("dinov2"):
            raise InputError(f"{self.folder}: is a {kind}; give a DINOv2 model")
        return config

    def tensors(self) -> dict[str, Any]:
        """The backbone's, in the precision in which they were stored."""
        from safetensors.torch import load_file

        stored = (item for path in self.folder.glob(TENSORS) for item in load_file(path).items())
        return {
            name.partition(".")[2] if name.startswith("dinov2") else name: tensor
            for name, tensor in stored
        }


def checkpoint(weights: str) -> Checkpoint:
    """The one in this folder or of this name, as its files are now."""
    is_path = os.path.isabs(weights) or weights.startswith(".") or weights.count("/") > 1
    with _FINDING:
        folder = Path(weights) if is_path else _from_hub(weights)
        if not _is_whole(folder):
            raise InputError(
                f"{weights}: DINOv2's weights cannot be loaded, as this is no folder with a "
                f"{CONFIG} and a model.safetensors; {REMEDY}"
            )
        paths = [folder / CONFIG, *sorted(folder.glob(TENSORS))]
        try:
            return Checkpoint(folder, _digest(tuple((path, _stamp(path)) for path in paths)))
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror})") from error


def _is_whole(folder: Path) -> bool:
    return os.path.isfile(folder / CONFIG) and any(folder.glob(TENSORS))


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _digest(stamped: tuple[tuple[Path, tuple[int, ...]], ...]) -> str:
    whole = hashlib.sha256()
    for path, _ in stamped:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


@cache
def _from_hub(name: str) -> Path:
    """The hub is asked only for a model that is not here already."""
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise InputError(
            "DINOv2's weights need the extra `deep`; in pgmm's folder, pip install '.[deep]'"
        ) from error
    try:
        config = hub.try_to_load_from_cache(name, CONFIG)
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        folder = Path(hub.snapshot_download(name, allow_patterns=[CONFIG, TENSORS]))
        if not _is_whole(folder):  # offline, the client hands out what a broken download left
            raise FileNotFoundError(f"there is no {CONFIG} with a model.safetensors")
    except Exception as error:  # the hub's clients raise many kinds
        raise InputError(
            f"{name}: DINOv2's weights cannot be loaded from a folder or the hub "
            f"({str(error).partition(chr(10))[0][:200]}); go online once, or run "
            f"`hf download facebook/dinov2-small --local-dir DIR` elsewhere and {REMEDY}"
        ) from error
    return folder
