"""A checkpoint's weight files: which of them transformers reads, and what they hold."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import get_checkpoint_shard_files

from decoding.errors import DraftraceError, first_line
from decoding.models.folder import HOW_TO_MERGE, UNQUANTISED, head_refusal, reading

RESAVE = "Load it with transformers and write it with `save_pretrained` to a new folder."

_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "F64": torch.float64}
_QUANTISED_NAMES = (".qweight", ".weight_scale", ".weight_scale_inv", ".weight_packed", ".absmax", ".SCB")
_WRAPPERS = {
    "_orig_mod.": "`torch.compile`. Save `model._orig_mod` instead",
    "_fsdp_wrapped_module.": "FSDP. Save the unwrapped model",
    "_checkpoint_wrapped_module.": "activation checkpointing. Save the unwrapped model",
    "module.": "DistributedDataParallel. Save `model.module` instead",
}


def entry_names(config: Any) -> list[str]:
    """The files that transformers looks for, in its order. It reads the first that exists and no other."""
    named = getattr(config, "transformers_weights", None)
    return [str(named)] if named else [SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME]


def weight_files(name: str, folder: Path, config: Any) -> list[Path]:
    """The files that the weights should be in, or none if the folder has no safetensors."""
    entry = next((folder / file for file in entry_names(config) if (folder / file).is_file()), None)
    if entry is None or not entry.name.endswith(".index.json"):
        return [entry] if entry else []
    with reading(f"{entry.name} of {name}"):
        return [Path(shard) for shard in get_checkpoint_shard_files(str(folder), str(entry))[0]]


def check_files(name: str, folder: Path, config: Any, files: list[Path]) -> None:
    if any(folder.glob("shard-*-model-*.safetensors")) or any(folder.glob("*.distcp")):
        raise DraftraceError(f"{name} is a distributed checkpoint, with a part for each process. {RESAVE}")
    if missing := [path.name for path in files if not path.is_file()]:
        raise DraftraceError(
            f"{name} lacks {missing[0]}, one of the {len(files)} files that its index lists. Download or save it again."
        )
    if files:
        return
    found = sorted(
        path.name for kind in ("safetensors", "bin", "pt", "pth", "gguf") for path in folder.glob(f"*.{kind}")
    )
    if any(file.startswith("model-") for file in found) and not getattr(config, "transformers_weights", None):
        raise DraftraceError(f"{name} has shards but no {SAFE_WEIGHTS_INDEX_NAME}. Download or save it again.")
    others = f" It has {', '.join(found[:3])}, and other weight files aren't read." if found else ""
    raise DraftraceError(f"{name} has no {entry_names(config)[0]}.{others} {RESAVE}")


class StoredTensors(Mapping[str, torch.Tensor]):
    """Weights by name. Each is mapped from its file when asked for, so that dropping it frees its pages."""

    def __init__(self, name: str, files: list[Path], expected: Collection[str]) -> None:
        """`expected` names the weights that the model's config calls for."""
        self._name, self._expected = name, expected
        self._files: dict[str, Path] = {}
        self._dtypes: dict[str, str] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in files:
            with self._open(path) as file:
                for key in file.keys():  # noqa: SIM118
                    part = file.get_slice(key)
                    self._files[key], self._dtypes[key] = path, part.get_dtype()
                    self.shapes[key] = tuple(part.get_shape())
        self._check()

    def __getitem__(self, key: str) -> torch.Tensor:
        with self._open(self._files[key]) as file:
            tensor: torch.Tensor = file.get_tensor(key)
        return tensor

    def __contains__(self, key: object) -> bool:
        return key in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    @property
    def dtype(self) -> torch.dtype:
        """A dtype that holds every matrix exactly. A config's own word for it may be stale."""
        matrices = [key for key, shape in self.shapes.items() if len(shape) == 2]
        used = [key for key in matrices if key in self._expected] or matrices
        dtypes = {_DTYPES.get(self._dtypes[key]) for key in used} - {None}
        return (dtypes.pop() if len(dtypes) == 1 else None) or torch.float32

    def _check(self) -> None:
        """Refuse weights whose names or types show that no loader would make the config's model of them."""
        for key in sorted(self):
            odd = key not in self._expected
            if not odd and self.shapes[key] == (0,):
                raise DraftraceError(
                    f"{key} in {self._name} is empty, as ZeRO-3 and FSDP leave a weight that wasn't gathered. "
                    "Save the full state dict."
                )
            narrow = key.endswith(".weight") and self._dtypes[key] not in _DTYPES
            if narrow or (odd and key.endswith(_QUANTISED_NAMES)):
                raise DraftraceError(f"{self._name} is quantised: {key} is {self._dtypes[key]}. {UNQUANTISED}")
            if odd and key.removeprefix("model.").startswith(("fc.weight", "midlayer.")):
                raise head_refusal(self._name, "an EAGLE head")
            if odd and any(sign in key for sign in (".lora_A", ".lora_B", ".base_layer.")):
                raise DraftraceError(f"{self._name} holds a LoRA that isn't merged, such as {key}. {HOW_TO_MERGE}")
            for wrapper, cure in _WRAPPERS.items():
                plain = f".{key}".replace(f".{wrapper}", ".")[1:]
                if odd and plain in self._expected and plain not in self:
                    raise DraftraceError(
                        f"{self._name} has {key} where {plain} was expected: it was saved under {cure}."
                    )

    def _open(self, path: Path) -> Any:
        try:
            return safe_open(path, "pt")
        except SafetensorError as error:
            with path.open("rb") as file:
                pointer = file.read(23) == b"version https://git-lfs"
            cure = "It is a Git LFS pointer: run `git lfs pull`" if pointer else "Download or save it again"
            raise DraftraceError(f"Can't read {path.name} of {self._name} ({first_line(error)}). {cure}.") from error
        except OSError as error:
            raise DraftraceError(f"Can't read {path.name} of {self._name}: {first_line(error)}") from error
