"""A model's files, by Hub id or folder. Opening one reads its config and no weights."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors as hub
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from decoding.errors import DraftraceError, first_line

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
_WEIGHT_FILES = ["model*.safetensors"]


class DownloadError(DraftraceError):
    """The Hub didn't hand over a model."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None  # the Hub commit; a local folder has none
    config: Any

    @classmethod
    def open(cls, name: str) -> "Checkpoint":
        local = Path(name).expanduser()
        with disable_progress_bars():  # only the weights take long enough to need one
            folder = local if local.is_dir() else _download(name, _SMALL_FILES)
        if not (folder / "config.json").is_file():
            raise DraftraceError(f"{name} is not a model: it has no config.json.")
        with reading(name):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return cls(name, folder, None if folder == local else folder.name, config)

    @functools.cached_property
    def tokenizer(self) -> Any:
        with reading(self.name):
            return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    @functools.cached_property
    def parameters(self) -> int:
        with reading(self.name), torch.device("meta"):
            model = AutoModelForCausalLM.from_config(self.config, trust_remote_code=False)
        return sum(weight.numel() for weight in model.parameters())

    @functools.cached_property
    def stop_ids(self) -> frozenset[int]:
        """The ids at which transformers' `generate` stops."""
        path = self.folder / "generation_config.json"
        with reading(self.name):
            source = json.loads(path.read_bytes()) if path.is_file() else self.text_config.to_dict()
        ids = source.get("eos_token_id")
        return frozenset([ids] if isinstance(ids, int) else ids or [])

    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @property
    def context_length(self) -> int:
        config = self.text_config
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":  # past this length it changes every earlier key
            return int(rope["original_max_position_embeddings"])
        return int(getattr(config, "max_position_embeddings", None) or 2048)

    @property
    def stored_dtype(self) -> torch.dtype:
        """The widest dtype of any matrix in the files; a config's own word for it may be stale."""
        dtypes = {tensor.dtype for tensor in self.tensors().values() if tensor.ndim == 2}
        return max(dtypes, key=lambda dtype: dtype.itemsize, default=torch.float32)

    def fetch_weights(self) -> list[Path]:
        if self.revision is not None and not self._has_weights():
            _download(self.name, _WEIGHT_FILES, self.revision)
        files = sorted(self.folder.glob(_WEIGHT_FILES[0]))
        if not files:
            raise DraftraceError(f"{self.name} has no model.safetensors; other weight formats aren't read.")
        return files

    def _has_weights(self) -> bool:
        index = self.folder / "model.safetensors.index.json"
        names = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
        return all((self.folder / name).exists() for name in names)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every weight, memory-mapped."""
        found: dict[str, torch.Tensor] = {}
        for path in self.fetch_weights():
            with reading(self.name), safe_open(path, "pt") as file:
                found |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        return found


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a file that transformers or safetensors can't read as the user's error."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, ImportError, SafetensorError, hub.StrictDataclassError) as error:
        if "trust_remote_code" in str(error):
            raise DraftraceError(f"{name} needs its repo's own code, which Draftrace never runs.") from error
        raise DraftraceError(f"Can't read {name}: {first_line(error)}") from error


def _download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except hub.HFValidationError as error:
        raise DraftraceError(f"Unknown model {name!r}: it is neither a folder nor a Hub id.") from error
    except hub.GatedRepoError as error:
        raise DownloadError(f"{name} is gated: accept its licence on the Hub and set HF_TOKEN.") from error
    except hub.RepositoryNotFoundError as error:
        raise DownloadError(
            f"Unknown model {name!r}: no such folder, and the Hub has none or it is private."
        ) from error
    except Exception as error:  # the Hub client passes on whatever its transport or the disk raised
        raise DownloadError(f"Can't download {name}: {first_line(error)}") from error
