"""Random models that are made on their device, and never written to disk.

Two random models never agree, and then no lane would accept a guess. Here a target's embedding and head are its
draft's, repeated across its width, and each model's own layers disturb the shared prediction a little.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

from decoding.runtime.adapter import Adapter, tensor_shapes
from decoding.runtime.weights import Shape

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
QWEN3_8B = dict(zip(_SIZES, (36, 4096, 12288, 32, 8), strict=True), head_dim=128, vocab_size=151936)
QWEN3_06B = dict(zip(_SIZES, (28, 1024, 3072, 16, 8), strict=True), head_dim=128, vocab_size=151936)
TINY_TARGET = dict(zip(_SIZES, (2, 64, 96, 2, 1), strict=True), head_dim=16, vocab_size=512)
TINY_DRAFT = dict(zip(_SIZES, (2, 32, 48, 2, 1), strict=True), head_dim=16, vocab_size=512)

_LOGIT_SPREAD = 3.0
_DISTURBANCE = 0.2  # about what all the layers add to a hidden state, as a share of the embedding


def make_config(sizes: dict[str, int], **extra: Any) -> Any:
    return Qwen3Config(**sizes, **extra, tie_word_embeddings=False, max_position_embeddings=8192, eos_token_id=None)


def write_folder(folder: Path, config: Any) -> str:
    """A checkpoint's small files. The token with id 7 is the word `w7`."""
    words = Tokenizer(models.WordLevel({f"w{id_}": id_ for id_ in range(config.vocab_size)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    config.save_pretrained(folder)
    return str(folder)


class RandomTensors(Mapping[str, Tensor]):
    """A checkpoint's tensors, each made when it is read. `shared_width` is the width of the narrowest model."""

    def __init__(self, config: Any, shared_width: int, device: torch.device, dtype: torch.dtype, seed: int) -> None:
        with torch.device("meta"):
            self._sizes = {key: tensor.shape for key, tensor in Qwen3ForCausalLM(config).state_dict().items()}
        self._depth, self._shared_width = config.num_hidden_layers, shared_width
        self._device, self._dtype = device, dtype
        self._generator = torch.Generator(device).manual_seed(seed)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __contains__(self, key: object) -> bool:
        return key in self._sizes

    def __getitem__(self, key: str) -> Tensor:
        size = self._sizes[key]
        if len(size) == 1:
            return 1 + self._normal(size, 0.1, self._generator)
        if "layers" in key:
            adds_to_stream = "o_proj" in key or "down_proj" in key
            gain = _DISTURBANCE * (2 / self._depth) ** 0.5 if adds_to_stream else 1
            return self._normal(size, gain / size[1] ** 0.5, self._generator)
        is_head, copies = "lm_head" in key, size[1] // self._shared_width
        spread = _LOGIT_SPREAD / self._shared_width**0.5 / copies if is_head else 1
        shared = torch.Generator(self._device).manual_seed(1000 + is_head)
        return self._normal((size[0], self._shared_width), spread, shared).repeat(1, copies)

    def _normal(self, size: tuple[int, ...], spread: float, generator: torch.Generator) -> Tensor:
        return torch.empty(size, device=self._device, dtype=self._dtype).normal_(std=spread, generator=generator)


def random_adapter(shape: Shape, rank: int) -> Adapter:
    generator = torch.Generator().manual_seed(0)
    tensors = {key: torch.randn(size, generator=generator) for key, size in tensor_shapes(shape, rank).items()}
    scaled = {key: x if key == "mask" else x * (0.1 / x.shape[1]) ** 0.5 for key, x in tensors.items()}
    return Adapter(scaled, {"base_model": "random", "rank": rank})
