"""The page's default race. It has fewer lanes than the command line's, and on a slow machine fewer tokens."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from decoding import Settings
from decoding.methods import METHODS

if TYPE_CHECKING:
    from decoding.race.engine import Engine

_LANES = 3  # lanes take turns on the hardware, so each one adds to the wait
# With prefill and the browser's share of the cores, a race of this many seconds ends within 20.
_RACE_SECONDS, _LENGTH_STEP = 7, 16


def page_defaults(engine: "Engine") -> dict[str, Any]:
    """The settings in which the page's default race differs from the engine's."""
    settings = engine.settings()
    defaults: dict[str, Any] = {"lanes": default_lanes(settings, engine.missing)}
    if "max_new_tokens" not in engine.preset.settings and engine.machine.costs:
        plain = engine.machine.seconds("target", 1)
        speculative = min(plain, engine.machine.seconds("target", 4) / 2)  # as if a pass of four tokens delivered two
        tokens = _RACE_SECONDS / (plain + (_LANES - 1) * speculative)
        if (length := max(2, int(tokens // _LENGTH_STEP)) * _LENGTH_STEP) < settings.max_new_tokens:
            defaults["max_new_tokens"] = length
    return defaults


def default_lanes(settings: Settings, missing: Collection[str] = ()) -> list[str]:
    """The lanes that `settings` choose, if any. Otherwise the baseline and the featured methods, or their stand-ins."""
    usable = [name for name in METHODS if name not in missing]
    if settings.lanes or any(METHODS[name].default != (name in settings.methods) for name in usable):
        return [str(plan.spec) for plan in settings.plans]
    first = sorted(usable, key=lambda name: not (METHODS[name].baseline or METHODS[name].featured))[:_LANES]
    return [name for name in usable if name in first]
