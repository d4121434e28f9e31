"""How many visitors a Space can serve, estimated before it is deployed."""

import math

from app.server.defaults import default_lanes
from app.space import zero_gpu
from app.space.budget import race_seconds
from app.space.limits import MAX_QUEUE
from app.tabs.examples import examples
from decoding import Settings, Trace
from decoding.models.presets import Preset
from decoding.race.calibration import suggest_settings
from decoding.settings import overlay
from decoding.trace.pricing import Machine, measured_machine

_PROMPT_TOKENS = 50  # a line or two, in a chat template
_LESSON_MINUTES = 10


def describe_capacity(preset: Preset, flavour: str) -> list[str]:
    """Sentences for the dry run, about the race that the page runs by default."""
    on_cpu = flavour.startswith("cpu")
    lines = [
        f"It runs one race at a time and queues {MAX_QUEUE}, so {MAX_QUEUE + 1} visitors can press Run at once. "
        "Any more are offered a recording. The lesson and the recordings need no place in the queue."
    ]
    recording = _recording_of(preset) if on_cpu else None
    if on_cpu and not recording:
        return [*lines, f"No race of the preset {preset.name!r} has been timed on a CPU, so its pace is unknown."]
    machine = measured_machine(recording) if recording else Machine(on_gpu=True)
    settings = Settings(**overlay(suggest_settings(machine), preset.settings))
    settings = settings.replace(lanes=default_lanes(settings))
    if flavour.startswith("zero"):
        seconds = zero_gpu.Reservations.seconds(_PROMPT_TOKENS, settings, machine)
    else:
        seconds = math.ceil(race_seconds(_PROMPT_TOKENS, settings, machine))
    basis = f"measured on {recording.environment.hardware}" if recording else "estimated for an 8B target, not measured"
    lines.append(
        f"Allow {seconds} s for a default race, from pass costs {basis}. "
        f"That serves {60 * _LESSON_MINUTES // seconds} visitors in {_LESSON_MINUTES} minutes."
    )
    if flavour.startswith("zero"):
        needed, daily = zero_gpu.quota_seconds(_PROMPT_TOKENS, settings, machine), zero_gpu.SIGNED_OUT_QUOTA
        lines.append(
            f"A race needs {needed} s of its visitor's own GPU quota. Signed out, that is {daily} s a day: "
            f"enough for {daily // needed}. Ask a class to sign in to Hugging Face for more."
        )
    return lines


def _recording_of(preset: Preset) -> Trace | None:
    traces = (Trace.load(example.recording) for example in examples())
    return next((trace for trace in traces if trace.environment.preset == preset.name), None)
