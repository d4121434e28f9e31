"""Takes over a job that the first release left unfinished."""

from typing import Any

from decoding.bench.folder import Folder, digest, jobs_folder
from decoding.models.presets import Preset
from decoding.settings import Settings

# A job names itself by its preset's settings too, and these were the bundled ones.
_ON_A_GPU = {
    "speculative_k": 5,
    "pard_k": 12,
    "card_width": 16,
    "card_ratio": 4,
    "card_path_limit": 12,
    "card_schedule": "overlapped",
    "max_new_tokens": 192,
}
_FIRST_PRESETS: dict[str | None, dict[str, Any]] = {
    **dict.fromkeys(["qwen3-8b", "qwen3-4b", "qwen2.5-7b", "llama3.1-8b"], _ON_A_GPU),
    "smollm2": {
        "speculative_k": 5,
        "speculative_confidence": 0.2,
        "pard_k": 4,
        "pard_confidence": 0.2,
        "card_width": 4,
        "card_ratio": 4,
        "card_path_limit": 5,
        "card_confidence": 0.2,
        "card_schedule": "turns",
    },
    "small": {},
}
# What that release did where there is now a choice.
_FIRST_BEHAVIOUR = {"draft_int8": False, "card_top_up": False}


def take_over(folder: Folder, job: dict[str, Any], preset: Preset, given: dict[str, Any]) -> None:
    """If the first release began this job, in `folder` or in one named after the job, make it go on in `folder`."""
    for settings in preset.settings, _FIRST_PRESETS.get(preset.name, preset.settings):
        old = {"models": job["models"], "prompts": job["prompts"], "settings": settings | given}
        earlier = Folder(jobs_folder() / digest(old))
        if folder.path.name == digest(job) and not folder.read(".job") and earlier.read(".job"):
            # Its `.job` moves last, so a takeover that was cut short begins again.
            for path in sorted(earlier.path.iterdir(), key=lambda path: path.name == ".job"):
                path.replace(folder.path / path.name)
            earlier.path.rmdir()
        if digest(folder.read(".job")) == digest(old):
            if stored := folder.read(".settings"):
                folder.write(".settings", Settings(**(_FIRST_BEHAVIOUR | stored)).model_dump(mode="json"))
            folder.write(".job", job)
            return
