"""EAGLE-3 and DFlash checkpoints, in their published layouts: checked against the target, then loaded."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor
from transformers import AutoConfig

from decoding.errors import DraftraceError
from decoding.limits import MAX_POSITIONS
from decoding.models.checkpoint import Checkpoint, listing, read_object
from decoding.models.hub import REPO_ID, download
from decoding.models.refusals import mismatch, reading, some
from decoding.models.tensors import Tensors, dense, open_safetensors
from decoding.options import explain
from decoding.progress import Progress, silent
from decoding.runtime.cpu.kernels import Linear, NativeLinear, Weight, choose_kernel
from decoding.runtime.cuda.graphs import GraphRunner
from decoding.runtime.devices import compute_dtype
from decoding.runtime.heads.dflash import DflashConfig, DflashHead, DflashWeights
from decoding.runtime.heads.eagle3 import Eagle3Config, Eagle3Head, Eagle3Weights
from decoding.runtime.heads.head import Head
from decoding.runtime.heads.weights import HeadConfig, HeadWeights, draft_token_ids
from decoding.runtime.quantized import PACKED_TYPES
from decoding.runtime.runner import Runner
from decoding.runtime.torch_runner import TorchRunner
from decoding.runtime.weights import is_native_layout

HEAD_LABELS = {"eagle3": "EAGLE-3", "dflash": "DFlash"}  # by role


@dataclass(frozen=True)
class HeadCheckpoint(Checkpoint):
    """`config` describes its own layers."""

    role: str = field(kw_only=True)
    head: HeadConfig = field(kw_only=True)
    other_target: str = field(kw_only=True)  # the target that its config names, if that isn't this one

    @functools.cached_property
    def expected_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.head.tensor_shapes()[0]

    @property
    def context_length(self) -> int:
        return self.head.positions

    def tensors(self, progress: Progress = silent) -> Tensors:
        """Under speculators' names. A tensor that the head wouldn't use marks another method, so it is refused."""
        stored = open_safetensors(self.name, self.fetch_weights(progress), self.expected_shapes)
        keys = {key.replace("midlayer.", "layers.0."): key for key in stored if not key.endswith("inv_freq")}
        required, optional = self.head.tensor_shapes()
        known, kind = optional | required, HEAD_LABELS[self.role]
        if extra := keys.keys() - known.keys():
            raise mismatch(self.name, f"only {kind}'s tensors", some(keys[key] for key in extra))
        if missing := required.keys() - keys.keys():
            raise mismatch(self.name, f"all of {kind}'s tensors", f"no {some(missing)}")
        for key, stored_key in keys.items():
            if (shape := stored.shapes[stored_key]) != known[key]:
                raise mismatch(self.name, f"{stored_key} of shape {list(known[key])}", str(list(shape)))
        if "d2t" in required:
            ids = draft_token_ids(dense(stored["d2t"]))
            if ids.min() < 0 or ids.max() >= self.config.vocab_size:
                raise mismatch(self.name, "offsets to the target's token ids in d2t", "ids outside its vocabulary")
        return Tensors({key: known[key] for key in keys}, stored.dtype, lambda key: stored[keys[key]])


def open_head(name: str, target: Checkpoint, progress: Progress = silent) -> HeadCheckpoint:
    """Reads the config and no weights. It refuses a head that was made for another target."""
    with reading(name):
        local = Path(name).expanduser()
        is_folder = local.is_dir()
    folder = local if is_folder else download(name, ["*.json"], progress=progress)
    if not (folder / "config.json").is_file():
        raise mismatch(name, "config.json", listing(folder))
    raw = read_object(folder / "config.json")
    with reading(f"the config of {name}"):
        role, verifier = _role(name, raw), raw.get("speculators_config", {}).get("verifier", {})
        head = _read_config(name, role, raw, target)
        _check_target(name, head, raw, verifier.get("architectures"), target)
    named = str(verifier.get("name_or_path") or "")
    other = "" if _is_same_model(named, target.name) else named
    if target.revision and REPO_ID.fullmatch(other):
        raise DraftraceError(
            f"{name} was trained for {other}, not for {target.name}. "
            "If the target is a copy or a fine-tune of that model, download it and give its path as --target."
        )
    revision = None if is_folder else folder.name
    return HeadCheckpoint(name, folder, revision, head.layer_config, role=role, head=head, other_target=other)


def _is_same_model(name: str, target_name: str) -> bool:
    """Copies differ in their owner and add a prefix or a suffix, as in Meta-Llama-3.1-8B or Qwen3-8B-GGUF."""
    return Path(name).name.lower() in target_name.lower() or Path(target_name).name.lower() in name.lower()


def _role(name: str, raw: dict[str, Any]) -> str:
    architectures = raw.get("architectures") or []
    if kind := raw.get("speculators_model_type"):
        if kind in HEAD_LABELS and not raw.get("sample_from_anchor"):
            return str(kind)
        raise mismatch(
            name, "an EAGLE-3 or DFlash head", f"{kind} with sample_from_anchor" if kind == "dflash" else kind
        )
    if "DFlashDraftModel" in architectures:
        return "dflash"
    if "dflash_config" not in raw and ("draft_vocab_size" in raw or "eagle3" in str(architectures).lower()):
        return "eagle3"
    raise mismatch(name, "an EAGLE-3 or DFlash head", some(architectures or [str(raw.get("model_type"))]))


def _read_config(name: str, role: str, raw: dict[str, Any], target: Checkpoint) -> HeadConfig:
    layers = raw.get("transformer_layer_config") or raw
    if layers.get("model_type") not in ("llama", "qwen3"):
        raise mismatch(name, "Llama or Qwen3 layers", repr(layers.get("model_type"))[:60])
    config = AutoConfig.for_model(**layers)
    if not is_native_layout(AutoConfig.for_model(**layers | {"layer_types": None, "use_sliding_window": False})):
        raise mismatch(name, "SiLU and RoPE over whole heads", f"{config.hidden_act} and {config.rope_parameters}")
    values = raw | (raw.get("dflash_config") or {})
    if raw.get("sliding_window_non_causal"):
        values["is_causal"] = False
    values |= {
        "layer_config": config,
        "target_layers": _target_layers(role, values, target.text_config.num_hidden_layers, config.num_hidden_layers),
        "target_hidden_size": raw.get("target_hidden_size") or config.hidden_size,
        "draft_vocab_size": raw.get("draft_vocab_size") or config.vocab_size,
        "positions": min(target.context_length, MAX_POSITIONS),
    }
    try:
        head = (Eagle3Config if role == "eagle3" else DflashConfig).model_validate(values)
    except ValidationError as error:
        raise mismatch(name, f"a valid {HEAD_LABELS[role]} config", f"that {explain(error).rstrip('.')}") from None
    if isinstance(head, DflashConfig) and head.mask_token_id >= config.vocab_size:
        raise mismatch(name, "a mask_token_id in its vocabulary", str(head.mask_token_id))
    return head


def _target_layers(role: str, values: dict[str, Any], depth: int, own_depth: int) -> Any:
    """As indices of `hidden_states`. speculators gives those. The other layouts name the layer whose output is read."""
    if layers := values.get("eagle_aux_hidden_state_layer_ids") or values.get("aux_hidden_state_layer_ids"):
        return layers
    eagle = values.get("eagle_config") or {}
    if outputs := values.get("target_layer_ids") or eagle.get("eagle_aux_hidden_state_layer_ids"):
        return [layer + 1 for layer in outputs]
    if role == "eagle3" or "speculators_model_type" in values:
        return [2, depth // 2, depth - 3]
    if own_depth == 1:
        return [depth // 2 + 1]
    return [round(1 + index * (depth - 4) / (own_depth - 1)) + 1 for index in range(own_depth)]


def _check_target(name: str, head: HeadConfig, raw: dict[str, Any], architectures: Any, target: Checkpoint) -> None:
    config, depth = target.text_config, target.text_config.num_hidden_layers
    pairs = {
        "hidden size": (config.hidden_size, head.target_hidden_size),
        "vocabulary size": (config.vocab_size, head.layer_config.vocab_size),
        "layer count": (depth, raw.get("num_target_layers", depth)),
    }
    if architectures and target.config.architectures:
        pairs["architecture"] = (target.config.architectures[0], architectures[0])
    for what, (actual, expected) in pairs.items():
        if actual != expected:
            raise mismatch(name, f"a head for {target.name}, whose {what} is {actual}", f"one for {expected}")
    if not all(0 <= layer <= depth for layer in head.target_layers):
        found = f"one that reads layers {list(head.target_layers)}"
        raise mismatch(name, f"a head for {target.name}, which has {depth} layers", found)


def head_notes(head: HeadCheckpoint, target: Checkpoint) -> list[str]:
    """A local path doesn't tell which model it holds, so a name that differs is no reason to refuse the head."""
    if not head.other_target:
        return []
    return [
        f"{head.name} was trained for {head.other_target}, and the target is {target.name}. "
        "If their weights differ, fewer draft tokens are accepted."
    ]


def head_memory(head: HeadCheckpoint, device: torch.device) -> int:
    """The approximate bytes of its weights, with room for an embedding of its own."""
    packed = device.type == "cpu" and choose_kernel(torch.bfloat16) is NativeLinear
    dtype = head.config.dtype or torch.float32 if packed else compute_dtype(device)
    return int((head.parameters + head.config.vocab_size * head.config.hidden_size) * dtype.itemsize)


def load_head(
    checkpoint: HeadCheckpoint, target: Checkpoint, lender: Runner | None, device: torch.device, progress: Progress
) -> Runner:
    """`lender` is the target's runner, if it is loaded. A head without an embedding or output head uses its."""
    tensors: Any = checkpoint.tensors(progress)
    progress(f"Loading {checkpoint.name}", 0, 1)
    kernel, dtype = choose_kernel(tensors.dtype) if device.type == "cpu" else Linear, compute_dtype(device)
    lent = lender.weights if isinstance(lender, TorchRunner) and lender.weights.kernel is kernel else None

    def table(*names: str) -> Linear:
        weight = tensors[names[0]] if names[0] in tensors else _target_table(target, names)
        if kernel is NativeLinear and getattr(weight, "type", None) in PACKED_TYPES:
            return NativeLinear(weight, None, dtype)
        return kernel(dense(weight).to(device), None, dtype)

    if lent and "embed_tokens.weight" not in tensors:
        embedding = lent.embedding
    else:
        embedding = table("embed_tokens.weight") if kernel is NativeLinear else table("embed_tokens.weight").weight
    head = lent.head if lent and "lm_head.weight" not in tensors else table("lm_head.weight", "embed_tokens.weight")
    make_runner = GraphRunner if device.type == "cuda" else TorchRunner
    return build_head(checkpoint.head, tensors, embedding, head, make_runner, kernel=kernel, device=device, dtype=dtype)


def build_head(
    config: HeadConfig,
    tensors: Mapping[str, Tensor],
    embedding: Any,
    head: Linear,
    make_runner: Callable[[HeadWeights], TorchRunner],
    **placement: Any,
) -> Head:
    """`placement` is the weights' kernel, device and dtype."""
    if isinstance(config, Eagle3Config):
        return Eagle3Head(Eagle3Weights(config, tensors, embedding, head, **placement), make_runner)
    return DflashHead(DflashWeights(config, tensors, embedding, head, **placement), make_runner)


def _target_table(target: Checkpoint, names: tuple[str, ...]) -> Weight:
    """The first of these tensors that the target's files have, under any prefix."""
    tensors, shape = target.tensors(), (target.text_config.vocab_size, target.text_config.hidden_size)
    for name in names:
        for key in tensors:
            if key.endswith(name) and tensors.shapes[key] == shape:
                return tensors[key]
    raise mismatch(target.name, f"{names[0]} for the head to share", "no such tensor")
