"""A fair race that is still live.

Lanes that ran at once would steal each other's hardware. So each has its own clock, and the one
furthest behind runs its next round: all move together, and no timing is contended.
"""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from time import perf_counter
from typing import NamedTuple

from decoding.methods import ROUNDS
from decoding.methods.decoder import Decoder
from decoding.models.text import Labels
from decoding.race.clock import Clock
from decoding.race.recorder import Recorder
from decoding.runtime.context import Context
from decoding.runtime.devices import synchronize
from decoding.runtime.runner import Runner
from decoding.settings import Method, Settings
from decoding.trace.format import Lane, Round, Trace, finish

# Which model drafts for each method. The baseline has no draft.
DRAFTS: dict[Method, str] = {"speculative": "draft", "pard": "pard", "card": "draft"}


class Update(NamedTuple):
    """One step of a race. `trace` is the same object each time, and grows."""

    trace: Trace
    status: str  # "Warming up", "Reading the prompt" or "Racing"
    lane: Lane | None = None  # while racing: the lane that moved, and its new round
    round: Round | None = None


def new_lane(method: Method, settings: Settings, runners: dict[str, Runner]) -> Lane:
    devices = {"target": str(runners["target"].device)}
    if method in DRAFTS:
        devices["draft"] = str(runners[DRAFTS[method]].device)
    lane = Lane(method=method, devices=devices)
    if method == "card" and settings.card_schedule == "overlapped":
        lane.overlap = "shared" if runners["draft"].device in runners["target"].devices else "dedicated"
    return lane


def run_race(
    trace: Trace, settings: Settings, runners: dict[str, Runner], labels: Labels, stop_ids: frozenset[int]
) -> Generator[Update]:
    """Fill `trace`. However it ends, the cache slots are released and the trace is whole."""
    with ExitStack() as stack:
        stack.callback(finish, trace)
        target = runners["target"]
        drafts = {lane.method: runners[DRAFTS[lane.method]] for lane in trace.lanes if lane.method in DRAFTS}
        prompts = {runner: stack.enter_context(Context(runner)) for runner in dict.fromkeys([target, *drafts.values()])}
        reading = dict.fromkeys(prompts, 0.0)
        for runner, context in prompts.items():
            # The prompt's last token opens each lane's first round, so every new token is on a clock.
            for seconds in _read(context, trace.prompt_ids[:-1]):
                reading[runner] += seconds
                yield Update(trace, "Reading the prompt")
        trace.prompt_seconds = reading[target]

        running = []
        for lane in trace.lanes:
            draft = prompts[drafts[lane.method]] if lane.method in drafts else Context(target)
            lane.draft_prompt_seconds = reading[draft.runner] if lane.method in drafts else 0
            clock = Clock({"target": target.device, "draft": draft.runner.device})
            contexts = prompts[target].fork(clock.timer("target")), draft.fork(clock.timer("draft"))
            decoder = Decoder(trace.prompt_ids, settings, *map(stack.enter_context, contexts))
            verdicts = stack.enter_context(closing(ROUNDS[lane.method](decoder)))
            running.append(
                (lane, clock, verdicts, Recorder(lane, labels, trace.prompt_ids, stop_ids, settings.max_new_tokens))
            )

        while running := [entry for entry in running if entry[0].stop_reason is None]:
            lane, clock, verdicts, recorder = min(running, key=lambda entry: entry[1].now)
            with clock.round() as spans:
                verdict = next(verdicts)
            yield Update(trace, "Racing", lane, recorder.record(verdict, spans, clock.now))


def _read(context: Context, tokens: list[int]) -> Iterator[float]:
    """Read a prompt piece by piece, yielding the seconds that each took."""
    while len(context) < len(tokens):
        began = perf_counter()
        context.read(tokens)
        synchronize(context.runner.device)
        yield perf_counter() - began
