"""What a folder holds in place of a plain model, as training, quantising or downloading can leave it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from decoding.errors import DraftraceError, first_line
from decoding.files import parse_json, read_bytes

HOW_TO_MERGE = (
    "Merge it with peft, `AutoPeftModelForCausalLM.from_pretrained(ADAPTER).merge_and_unload().save_pretrained(OUT)`, "
    "save the tokenizer there too, and give OUT."
)
UNQUANTISED = "Draftrace runs only unquantised weights: give the model that it was made from."

_QUANTISERS = {"quantize_config.json": "GPTQ", "quant_config.json": "AWQ", "hf_quant_config.json": "ModelOpt"}
# The words by which a head's config gives it away.
_HEADS = {
    "an EAGLE head": ("eagle", "draft_vocab_size"),
    "a Medusa head": ("medusa",),
    "a DFlash draft": ("dflash",),
    "a speculator head": ("speculator",),
}


def read_config(name: str, folder: Path) -> dict[str, Any]:
    """The folder's config.json. Raises DraftraceError, with the cure, if the folder is not a plain model."""
    if (folder / "adapter_config.json").is_file():
        _refuse_lora(name, folder)
    if not (folder / "config.json").is_file():
        inside = sorted(
            path.parent for pattern in ("*", "snapshots/*") for path in folder.glob(f"{pattern}/config.json")
        )
        advice = f" Give one of the folders inside it, such as {inside[-1]}." if inside else ""
        raise DraftraceError(f"{name} is not a model: it has no config.json.{advice}")
    config = read_object(name, folder / "config.json")
    if method := _quantiser(folder, config):
        raise DraftraceError(f"{name} is quantised ({method[:40]}). {UNQUANTISED}")
    words = f"{config.get('architectures')} {config.get('model_type')} {' '.join(config)}".lower()
    if config.get("num_hidden_layers") == 1:  # the first EAGLE heads call themselves plain Llamas
        words += Path(name).name.lower()
    for head, signs in _HEADS.items():
        if any(sign in words for sign in signs) and "pard_token" not in config:
            raise head_refusal(name, head)
    return config


def head_refusal(name: str, head: str) -> DraftraceError:
    return DraftraceError(
        f"{name} is {head}: it drafts from its target's hidden states, and Draftrace doesn't race those. "
        "Give a small model of the target's family, or a PARD draft."
    )


def read_object(name: str, path: Path) -> dict[str, Any]:
    value = parse_json(read_bytes(path), f"{path.name} of {name}")
    if not isinstance(value, dict):
        raise DraftraceError(f"{path.name} of {name} should hold a JSON object.")
    return value


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a file that transformers or safetensors can't read as the user's error."""
    try:
        yield
    except KeyError as error:
        raise DraftraceError(f"Can't read {name}: one of its files lacks the entry {first_line(error)}.") from error
    except (OSError, ValueError, TypeError, ImportError, SafetensorError, StrictDataclassError) as error:
        if "trust_remote_code" in str(error):
            raise DraftraceError(f"{name} needs its repo's own code, which Draftrace never runs.") from error
        raise DraftraceError(f"Can't read {name}: {first_line(error)}") from error


def _refuse_lora(name: str, folder: Path) -> None:
    base = read_object(name, folder / "adapter_config.json").get("base_model_name_or_path")
    if (folder / "config.json").is_file():
        raise DraftraceError(
            f"{name} has a LoRA adapter (adapter_config.json) beside its weights, and Draftrace doesn't apply one. "
            f"{HOW_TO_MERGE} If the weights are merged already, remove adapter_config.json."
        )
    raise DraftraceError(f"{name} is a LoRA adapter for {base or 'another model'}, not a whole model. {HOW_TO_MERGE}")


def _quantiser(folder: Path, config: dict[str, Any]) -> str | None:
    for part in (config, config.get("text_config")):
        for key in ("quantization_config", "compression_config", "quantization"):
            if isinstance(part, dict) and isinstance(settings := part.get(key), dict) and settings:
                if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
                    return "bitsandbytes"
                return str(settings.get("quant_method") or settings.get("quant_algo") or f"its config has {key}")
    return next((f"{method}, by {file}" for file, method in _QUANTISERS.items() if (folder / file).is_file()), None)
