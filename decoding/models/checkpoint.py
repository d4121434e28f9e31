"""A model's files, by Hub id or folder. Opening one reads its config and no weights."""

import copy
import functools
import glob
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from decoding.errors import DraftraceError
from decoding.models.folder import read_config, read_object, reading
from decoding.models.hub import DownloadError as DownloadError
from decoding.models.hub import download
from decoding.models.tensors import StoredTensors, check_files, entry_names, weight_files
from decoding.progress import Progress, silent

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
_VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model")
_DESCRIPTIONS = (*_VOCABULARIES, "*config.json", "*tokens*.json", "merges.txt", "chat_template.*")
_WHOLE_BYTES, _SAMPLES = 2**24, 64


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None  # the Hub commit; a local folder has none
    config: Any
    lender: "Checkpoint | None" = None  # whose tokenizer it uses, if it has none

    @classmethod
    def open(cls, name: str, progress: Progress = silent) -> "Checkpoint":
        local = Path(name).expanduser()
        if local.is_file():
            raise DraftraceError(f"{name} is a file. Give the model's folder, with config.json and model.safetensors.")
        if local.is_dir():
            folder = local
        else:
            folder = download(name, _SMALL_FILES, report=lambda _: progress(f"Fetching {name}", 0, 1))
        read_config(name, folder)
        with reading(name):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config._attn_implementation not in ("eager", "sdpa"):  # a trainer's choice, which can't take a tree's mask
            config._attn_implementation = None
        return cls(name, folder, None if folder == local else folder.name, config)

    def drafting_for(self, target: "Checkpoint") -> "Checkpoint":
        """This model, with the target's tokenizer if it has none. Published drafts often don't."""
        return self if self.has_tokenizer or target is self else replace(self, lender=target)

    @property
    def label(self) -> str:
        """Its name, and what kind of draft it is where the name may mislead."""
        return f"{self.name} (PARD-2, target-independent mode)" if self.is_pard2 else self.name

    @property
    def is_pard2(self) -> bool:
        return getattr(self.config, "spd_type", None) == "pard2"

    @property
    def has_tokenizer(self) -> bool:
        """Without a vocabulary file, transformers makes some models an empty tokenizer and says nothing."""
        return any(any(self.folder.glob(pattern)) for pattern in _VOCABULARIES)

    @functools.cached_property
    def tokenizer(self) -> Any:
        if self.lender:
            return self.lender.tokenizer
        if not self.has_tokenizer:
            raise DraftraceError(
                f"{self.name} has no tokenizer. Save its base model's there: "
                "`AutoTokenizer.from_pretrained(BASE).save_pretrained(FOLDER)`."
            )
        with reading(f"the tokenizer of {self.name}"):
            return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    @functools.cached_property
    def expected_shapes(self) -> dict[str, tuple[int, ...]]:
        """The weights that its config calls for. Tied ones are there once."""
        with reading(self.name), torch.device("meta"):
            model = AutoModelForCausalLM.from_config(copy.deepcopy(self.config), trust_remote_code=False)
        return {key: tuple(weight.shape) for key, weight in model.named_parameters()}

    @property
    def parameters(self) -> int:
        return sum(torch.Size(shape).numel() for shape in self.expected_shapes.values())

    @functools.cached_property
    def generation(self) -> dict[str, Any]:
        """The settings that transformers' `generate` would start from."""
        if (path := self.folder / "generation_config.json").is_file():
            return read_object(self.name, path)
        with reading(self.name):
            return dict(
                GenerationConfig.from_model_config(read_object(self.name, self.folder / "config.json")).to_dict()
            )

    @functools.cached_property
    def stop_ids(self) -> frozenset[int]:
        """The ids at which transformers' `generate` stops."""
        given = self.generation.get("eos_token_id")
        ids = given if isinstance(given, list) else [] if given is None else [given]
        if not all(isinstance(id_, int) for id_ in ids):
            raise DraftraceError(
                f"{self.name} has eos_token_id {repr(given)[:60]}; it should be an id or a list of ids."
            )
        return frozenset(ids)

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

    def download_weights(self, progress: Progress = silent) -> None:
        """Fetch from the Hub the weight files that aren't here yet."""

        def absent() -> list[str]:
            files = weight_files(self.name, self.folder, self.config)
            return [path.name for path in files if not path.is_file()] if files else entry_names(self.config)

        if self.revision is None or not absent():
            return
        for names in (lambda: entry_names(self.config)[:1], absent):  # a whole file wins over an index's shards
            if absent():
                patterns = [glob.escape(name) for name in names()]
                download(self.name, patterns, self.revision, lambda share: progress(f"Fetching {self.name}", share, 1))

    def fetch_weights(self) -> list[Path]:
        """Exactly the files that transformers would read."""
        self.download_weights()
        files = weight_files(self.name, self.folder, self.config)
        check_files(self.name, self.folder, self.config, files)
        return files

    def tensors(self) -> StoredTensors:
        """Reads only the files' headers, and refuses weights that they show to be of no use."""
        return StoredTensors(self.name, self.fetch_weights(), self.expected_shapes)

    @functools.cached_property
    def stored_dtype(self) -> torch.dtype:
        return self.tensors().dtype

    @property
    def fingerprint(self) -> str:
        """Changes when a file that decides its answers is replaced. It reads little of the weights."""
        if self.revision:
            return self.revision
        files = {path for pattern in _DESCRIPTIONS for path in self.folder.glob(pattern)}
        files.update(weight_files(self.name, self.folder, self.config))
        return " ".join(file_fingerprint(path) for path in sorted(files) if path.is_file())


def file_fingerprint(path: Path) -> str:
    """A hash of a small file, or of a large one's size, time of writing and evenly spaced samples."""
    with reading(str(path)), path.open("rb") as file:
        status = path.stat()
        if status.st_size <= _WHOLE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256(f"{status.st_size} {status.st_mtime_ns}".encode())
        for sample in range(_SAMPLES):
            file.seek(sample * status.st_size // _SAMPLES)
            digest.update(file.read(4096))
        return digest.hexdigest()
