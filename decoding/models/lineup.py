"""A preset's checkpoints: checked against each other and the machine, then loaded."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import torch

from decoding.errors import DraftraceError
from decoding.models import compatibility
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner, memory_needed
from decoding.models.presets import BUNDLED_ADAPTER, BUNDLED_ADAPTER_BASE, Preset
from decoding.progress import Progress
from decoding.runtime import devices
from decoding.runtime.adapter import Adapter
from decoding.runtime.runner import Runner
from decoding.runtime.weights import is_tuned_layout


@dataclass(frozen=True)
class Lineup:
    preset: Preset
    checkpoints: dict[str, Checkpoint]  # by role: "target", and "draft" and "pard" where there are such
    adapter_path: Path | None  # with an adapter, the draft is the PARD draft too

    @classmethod
    def open(cls, preset: Preset) -> "Lineup":
        """Make every check that needs no weights."""
        names = {"target": preset.target, "draft": preset.draft, "pard": preset.pard}
        adapter_path = None
        if preset.pard and (preset.pard.endswith(".safetensors") or Path(preset.pard).expanduser().is_file()):
            adapter_path, names["pard"] = Path(preset.pard).expanduser(), None
            names["draft"] = preset.draft or Adapter.load(adapter_path).header["base_model"]
        elif not preset.pard and preset.draft == BUNDLED_ADAPTER_BASE:
            adapter_path = BUNDLED_ADAPTER
        checkpoints = {role: Checkpoint.open(name) for role, name in names.items() if name}
        for role, checkpoint in checkpoints.items():
            compatibility.check_architecture(checkpoint)
            if role != "target":
                compatibility.check_tokenizers(checkpoints["target"], checkpoint)
            if role == "pard":
                compatibility.check_pard(checkpoint)
        if adapter_path:
            compatibility.check_adapter(Adapter.load(adapter_path), checkpoints["draft"])
        return cls(preset, checkpoints, adapter_path)

    def cure(self, role: str) -> str:
        """What a lane needs when this role has no model, and how to get it."""
        if role == "draft":
            return "it needs a draft model."
        draft = self.checkpoints.get("draft")
        adapter = draft is None or is_tuned_layout(draft.config)
        out = ["--out", "pard.safetensors"] if adapter else ["--full", "--out", "pard-draft"]
        command = shlex.join(["draftrace", "adapt", "PROMPT_FILE", "--draft", draft.name if draft else "DRAFT", *out])
        return f"it needs a draft with mask slots. Train one with: {command}"

    def load(self, progress: Progress) -> dict[str, Runner]:
        places, spread = self._place()
        runners = {}
        for role in sorted(self.checkpoints, key=lambda role: role == "target"):  # a spread target takes what is left
            adapter = Adapter.load(self.adapter_path) if self.adapter_path and role == "draft" else None
            runners[role] = load_runner(
                self.checkpoints[role],
                places[role],
                adapter=adapter,
                spread=spread and role == "target",
                progress=progress,
            )
        return runners | ({"pard": runners["draft"]} if self.adapter_path else {})

    def _place(self) -> tuple[dict[str, torch.device], bool]:
        """Each model's device, and whether the target must be spread. Drafts take a second GPU."""
        first = devices.default_device()
        available = devices.gpus() if first.type == "cuda" else [first]
        places = {role: first if role == "target" else available[-1] for role in self.checkpoints}
        if devices.on_zero_gpu():  # the GPU isn't ours to ask until a race runs
            return places, False
        needs = {role: memory_needed(checkpoint, first) for role, checkpoint in self.checkpoints.items()}
        free = {device: devices.free_memory(device) for device in available}
        if sum(needs.values()) > sum(free.values()):
            raise DraftraceError(
                f"These models need about {sum(needs.values()) / 1e9:.1f} GB, and {sum(free.values()) / 1e9:.1f} GB "
                f"of {first.type.upper()} memory is free. Choose smaller ones, such as the preset 'small'."
            )
        return places, needs["target"] > free[first]
