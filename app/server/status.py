"""What the page is told of the loaded models. assets/page/status.js has the same shape as a type."""

from typing import TYPE_CHECKING, Any

from app.space import hosting, limits
from decoding.limits import MAX_LANES, MAX_NEW_TOKENS, MAX_PROMPT_TOKENS

if TYPE_CHECKING:
    from decoding.race.engine import Engine


def describe_engine(engine: "Engine") -> dict[str, Any]:
    from decoding.race.environment import describe_environment

    environment = describe_environment(engine.lineup, engine.preset, engine.runners, engine.machine)
    labels = {checkpoint.name: checkpoint.label for checkpoint in engine.lineup.checkpoints.values()}
    public = hosting.is_public()
    return {
        "preset": engine.preset.name,
        "hardware": environment.hardware,
        "models": {role: checkpoint.name for role, checkpoint in engine.lineup.checkpoints.items()},
        "details": {role: model.model_dump() | {"id": labels[model.id]} for role, model in environment.models.items()},
        "missing": engine.missing,
        "notes": environment.notes,
        "defaults": engine.settings().model_dump(mode="json"),
        "limits": {
            "lanes": MAX_LANES,
            "max_new_tokens": limits.SPACE_NEW_TOKENS if public else MAX_NEW_TOKENS,
            "prompt_tokens": limits.SPACE_PROMPT_TOKENS if public else MAX_PROMPT_TOKENS,
        },
    }
