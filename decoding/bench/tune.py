"""Finds the fastest settings for a pair of models on this machine.

The target is the expensive part, and its answers don't depend on the settings. So it answers each
prompt once. The search then runs the real methods and drafts against a replay of those answers,
pricing every pass at its measured cost. Real races confirm the winners.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from decoding.bench.report import Report, Result, Run
from decoding.errors import DraftraceError
from decoding.models.text import Labels
from decoding.progress import Progress, silent
from decoding.race.calibration import Costs, cost, time_pass
from decoding.race.engine import Engine
from decoding.race.lanes import DRAFTS, new_lane, run_race
from decoding.runtime.context import Context
from decoding.runtime.devices import cores, use_threads
from decoding.runtime.runner import Runner, Step
from decoding.settings import Method, Settings
from decoding.trace.format import Trace
from decoding.trace.records import Lane

_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 17)
_LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 16)
_CONFIDENCES = (0, 0.1, 0.2, 0.3, 0.45)
_WIDTHS = (1, 2, 3, 4, 6, 8, 16, 32, 64)
_RATIOS = (1, 2, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True)
class Finding:
    """The best settings found for a method, or for one of CARD's schedules."""

    settings: dict[str, Any]
    projected_speedup: float
    measured: Result


@dataclass(frozen=True)
class Tuning:
    costs: dict[str, Costs]
    findings: list[Finding]

    @property
    def settings(self) -> dict[str, Any]:
        """Each method's winner. CARD's slower schedule adds only the settings that the faster doesn't use."""
        merged: dict[str, Any] = {}
        for finding in sorted(self.findings, key=lambda finding: finding.measured.speedup or 0):
            merged |= finding.settings
        return merged


class _Replay(Runner):
    """A target that costs nothing, and knows one text."""

    def __init__(self, target: Runner, text: list[int]) -> None:
        super().__init__("replay", target.vocabulary, target.device, target.dtype)
        self._text = torch.tensor(text, device=target.device)

    def run(self, step: Step) -> Tensor:
        following = torch.from_numpy(step.positions[len(step.positions) - step.rows :] + 1).to(self.device)
        tokens = self._text[following.clamp(max=len(self._text) - 1)]
        return torch.full((step.rows, self.vocabulary), -1e9, device=self.device).scatter_(1, tokens[:, None], 0)


def tune(engine: Engine, prompts: list[str], given: dict[str, Any], progress: Progress = silent) -> Tuning:
    """`given` holds the settings to race under; any method setting in it stays fixed."""
    given = {"seed": 0} | given
    methods: list[Method] = [method for method in engine.settings(**given).methods if method != "baseline"]
    if not methods:
        raise DraftraceError("There is nothing to tune: no method has a draft.")
    answers = []
    for done, prompt in enumerate(prompts):
        progress("Answering the prompts", done, len(prompts))
        answers.append(engine.race(prompt, **(given | {"methods": methods[:1]})))
    pricing = _Pricing(engine, answers)

    searches = _searches(engine, methods, given)
    winners = []
    for done, (method, fixed, choices) in enumerate(searches):
        progress("Searching the settings", done, len(searches))
        base = engine.settings(**(given | fixed | {"methods": [method]}))
        found, projected = _climb(base, choices, pricing.speedup)
        winners.append((method, found.model_dump(include={*fixed, *choices}), projected))

    # One race holds each method once, so CARD's second schedule needs races of its own.
    heats = [heat for heat in (winners[: len(methods)], winners[len(methods) :]) if heat]
    findings = []
    for number, heat in enumerate(heats):
        settings = given | {name: value for _, found, _ in heat for name, value in found.items()}
        settings["methods"] = ["baseline", *(method for method, _, _ in heat)]
        runs = []
        for index, prompt in enumerate(prompts):
            progress("Confirming by real races", number * len(prompts) + index, len(heats) * len(prompts))
            runs.append(Run.of(engine.race(prompt, **settings), index + 1, 1, "", Path()))
        results = {result.method: result for result in Report(runs).results()}
        findings += [Finding(found, projected, results[method]) for method, found, projected in heat]
    return Tuning({role: pricing.costs(role, cores()) for role in engine.runners}, findings)


_Search = tuple[Method, dict[str, Any], dict[str, tuple[float, ...]]]  # the method, what is fixed, what may vary


def _searches(engine: Engine, methods: list[Method], given: dict[str, Any]) -> list[_Search]:
    # Confidence comes first: without it a draft would be shortened until a cut-off had nothing left to save.
    card = {"card_confidence": _CONFIDENCES, "card_path_limit": _LENGTHS, "card_width": _WIDTHS}
    splits = (1, 2, 4, 8, 16) if engine.runners["target"].device.type == "cpu" else ()
    overlapped = card | {"card_ratio": _RATIOS, "card_draft_cores": tuple(count for count in splits if count < cores())}
    searches: list[_Search] = [
        ("speculative", {}, {"speculative_confidence": _CONFIDENCES, "speculative_k": _LENGTHS}),
        ("pard", {}, {"pard_confidence": _CONFIDENCES, "pard_k": _LENGTHS}),
        ("card", {"card_schedule": "turns"}, card),
        ("card", {"card_schedule": "overlapped"}, overlapped),
    ]
    return [
        (method, fixed, {name: () if name in given else values for name, values in choices.items()})
        for method, fixed, choices in searches
        if method in methods and all(given.get(name, value) == value for name, value in fixed.items())
    ]


def _climb(
    start: Settings, choices: dict[str, tuple[float, ...]], speedup: Callable[[Settings], float]
) -> tuple[Settings, float]:
    """Move one setting at a time, up or down its choices while that helps, until none does."""
    speedup = functools.cache(speedup)
    best, before = start, None
    while best != before:
        before = best
        for name, values in choices.items():
            now = getattr(best, name)
            for side in [value for value in values if value > now], [value for value in values[::-1] if value < now]:
                for value in side:
                    try:
                        candidate = best.replace(**{name: value})
                    except DraftraceError:  # a tree past the limit
                        break
                    if speedup(candidate) <= speedup(best):
                        break
                    best = candidate
    return best, speedup(best)


class _Pricing:
    """Projects the speed-up of some settings, from replays of `answers`."""

    def __init__(self, engine: Engine, answers: list[Trace]) -> None:
        self._engine, self._answers = engine, answers
        self._target = engine.lineup.checkpoints["target"]
        self._labels = Labels(self._target.tokenizer)
        self._costs: dict[tuple[str, int], Costs] = {}

    def costs(self, role: str, threads: int) -> Costs:
        """Measured after a real prompt, on this many cores."""
        if (role, threads) not in self._costs:
            runner, prompt = self._engine.runners[role], self._answers[0].prompt_ids
            room = self._engine.context_length - len(prompt)
            with Context(runner) as context:
                while context.read(prompt):
                    pass
                runner.use_cores(threads)
                costs = {size: math.inf for size in _SIZES if size <= room}
                for size in list(costs) * 4:  # in turn, so that a slow spell can't make one size look dear
                    seconds = time_pass(context, size, 1, masks=size // 2 if role == "pard" else 0)
                    costs[size] = min(costs[size], seconds)
                runner.use_cores(cores())
                use_threads(cores())
            self._costs[role, threads] = costs
        return self._costs[role, threads]

    def speedup(self, settings: Settings) -> float:
        for _ in self._engine.prepare(settings, max(len(answer.prompt_ids) for answer in self._answers)):
            pass
        lanes = [self._replay(answer, settings) for answer in self._answers]
        plain = sum(len(lane.token_ids) for lane in lanes) * cost(self.costs("target", cores()), 1)
        return plain / sum(self._price(lane, settings) for lane in lanes)

    def _replay(self, answer: Trace, settings: Settings) -> Lane:
        text = answer.prompt_ids + answer.lanes[0].token_ids
        runners = self._engine.runners | {"target": _Replay(self._engine.runners["target"], text)}
        lane = new_lane(settings.methods[0], settings, self._engine.runners)
        for _ in run_race(
            answer.model_copy(update={"lanes": [lane]}), settings, runners, self._labels, self._target.stop_ids
        ):
            pass
        return lane

    def _price(self, lane: Lane, settings: Settings) -> float:
        role, total = DRAFTS[lane.method], 0.0
        split = lane.overlap == "shared" and lane.devices["target"] == "cpu"
        draft_cores = max(1, min(settings.card_draft_cores, cores() - 1)) if split else cores()
        target_cores = max(1, cores() - draft_cores) if split else cores()
        for round_ in lane.rounds:
            tokens = next(span.tokens for span in round_.spans if span.model == "target")
            alone, beside = (cost(self.costs("target", count), tokens) for count in (cores(), target_cores))
            drafting = sum(
                cost(self.costs(role, draft_cores), span.tokens) for span in round_.spans if span.model == "draft"
            )
            # Overlapped, the target works at its slower pace for as long as the draft runs.
            total += drafting + alone * (max(0, 1 - drafting / beside) if lane.overlap else 1)
        return total
