"""Speed-up against K, from lanes that raced at one K.

A lane's rounds say of each token of an answer whether the drafter guessed it, missed it or declined to guess. Those
outcomes are replayed in rounds of another length, and each pass is priced at its measured cost.
"""

import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from decoding.bench.report import Report
from decoding.bench.runs import LaneRun, Pass, RoundFacts
from decoding.errors import DraftraceError
from decoding.methods import METHODS
from decoding.methods.machine import Costs, cost
from decoding.methods.method import Method
from decoding.trace.records import Lane

LONGEST = 15  # or as far as any lane raced
_TRUST = 20  # the calibration counts as this many passes of each size
_ENOUGH_ROUNDS = 400  # short benchmarks are replayed several times, to even out the draws

Outcome = Literal["right", "wrong", "declined"]
_OUTCOMES: tuple[Outcome, ...] = ("right", "wrong", "declined")


class Point(NamedTuple):
    """A lane that raced, beside the curve."""

    lane: str
    k: int
    measured: float
    replayed: float

    @property
    def error(self) -> float:
        return self.replayed / self.measured - 1


@dataclass(frozen=True)
class Curve:
    lane: Lane  # the one lane that it is fitted on
    speedups: dict[int, float]  # by K
    points: list[Point]  # the lanes that differ from it in K alone, and itself

    @property
    def best_k(self) -> int:
        return max(self.speedups, key=lambda k: self.speedups[k])


def curves(report: Report) -> list[Curve]:
    """One for each method and set of other options, fitted on its lane with the greatest K. They need a baseline."""
    families: dict[object, list[Lane]] = defaultdict(list)
    for lane in report.lanes:
        if report.baseline and _is_chain(report, lane):
            families[_family(lane)].append(lane)
    return [fit(report, max(lanes, key=lambda lane: lane.options["k"])) for lanes in families.values()]


def fit(report: Report, lane: Lane) -> Curve:
    """Of this lane's rounds, the baseline's, and the calibration. No other lane has any part in it."""
    runs, baseline = [run.lanes[lane.id] for run in report.runs], str(report.baseline)
    family = [other for other in report.lanes if _family(other) == _family(lane)]
    drafter, pricing = _Drafter(lane, runs), _Pricing(report, lane)
    tokens, speedups = sum(run.summary.tokens for run in runs), {}
    longest = max(min(LONGEST, max(pricing.target) - 1), *(other.options["k"] for other in family))
    times = -(-_ENOUGH_ROUNDS // sum(len(run.rounds) for run in runs))
    for k in range(1, longest + 1):
        draws = random.Random(0)
        rounds = Counter(round_ for answer in drafter.answers * times for round_ in drafter.replay(answer, k, draws))
        seconds = sum(count * pricing.seconds(round_, k) for round_, count in rounds.items()) / times
        speedups[k] = tokens / seconds / report.decoding.rates[baseline]
    rates = report.decoding.rates
    points = [Point(one.id, k := one.options["k"], rates[one.id] / rates[baseline], speedups[k]) for one in family]
    return Curve(lane, speedups, points)


def method_of(lane: Lane, **changes: int) -> Method | None:
    """None for a lane whose method this process doesn't know."""
    try:
        return METHODS[lane.method](**(lane.options | changes))
    except (KeyError, DraftraceError):
        return None


def measured_costs(report: Report, role: str, passes: Iterable[Pass]) -> Costs:
    """The calibration's costs, scaled to meet these passes. The more passes a size has, the more it follows its own."""
    by_size: dict[int, list[float]] = defaultdict(list)
    for one in passes:
        by_size[one.tokens].append(one.seconds)
    calibration = (report.runs[0].environment.calibration or {}).get(role, {})
    table = {int(size): seconds for size, seconds in calibration.items() if size.isdigit() and seconds > 0}
    if not (table and by_size):
        return {size: statistics.fmean(times) for size, times in by_size.items()} or table or {1: 0}
    ratios = {size: [time / cost(table, size) for time in times] for size, times in by_size.items()}
    overall = statistics.fmean(ratio for some in ratios.values() for ratio in some)
    scales = {size: (sum(some) + _TRUST * overall) / (len(some) + _TRUST) for size, some in ratios.items()}
    return {size: cost(table, size) * scales.get(size, overall) for size in {*table, *scales}}


def _is_chain(report: Report, lane: Lane) -> bool:
    """Whether it guesses up to `k` tokens in a row, and drafts in turn with the target."""
    guessed = any(run.lanes[lane.id].guesses.of for run in report.runs)
    chain = lane.view in ("chain", "slots") and not lane.overlap and isinstance(lane.options.get("k"), int)
    return guessed and chain and method_of(lane, k=1) is not None


def _family(lane: Lane) -> object:
    return lane.method, lane.draft_int8, repr(sorted(pair for pair in lane.options.items() if pair[0] != "k"))


class _Seen(NamedTuple):
    """What became of one token of an answer."""

    outcome: Outcome | None  # None where no guess was asked for: after K right ones
    depth: int  # its place in its round, from 0
    wasted: int  # the guesses that followed a wrong one


class _Round(NamedTuple):
    guesses: int
    unread: int  # the tokens that the round before delivered


class _Drafter:
    """A drafter's record, token by token."""

    def __init__(self, lane: Lane, runs: list[LaneRun]) -> None:
        self._k: int = lane.options["k"]
        self.answers = [[seen for round_ in run.rounds for seen in self._outcomes(round_)] for run in runs]
        known = [seen for answer in self.answers for seen in answer[:-1] if seen.outcome]
        # One more of each outcome seen so far keeps a deep place with few rounds from seeming certain.
        overall = Counter(seen.outcome for seen in known) or Counter[Outcome | None](_OUTCOMES[:2])
        self._odds = []
        for depth in range(self._k):
            counts = Counter(seen.outcome for seen in known if seen.depth == depth)
            weights = [counts[outcome] + 4 * overall[outcome] / overall.total() for outcome in _OUTCOMES]
            self._odds.append([weight / sum(weights) for weight in weights])
        wrong = [seen for seen in known if seen.outcome == "wrong"]
        went_on, stopped = sum(seen.wasted for seen in wrong), sum(not self._ran_out(seen) for seen in wrong)
        self._goes_on = (went_on + 1) / (went_on + stopped + 1)
        # A pass for each guess sees the guesses before it, so a token is as easy at any depth. A mask slot doesn't.
        method = method_of(lane, k=2)
        self._blind = method is not None and method.passes.draft_passes == 1

    def replay(self, answer: list[_Seen], k: int, draws: random.Random) -> Iterator[_Round]:
        position, unread = 0, 1
        while position < len(answer):
            room, accepted, guesses = min(k, len(answer) - position - 1), 0, 0
            while guesses < room:
                seen = answer[position + accepted]
                outcome = self._outcome_at(seen, accepted, draws)
                guesses += outcome != "declined"
                if outcome == "wrong":
                    guesses = min(room, guesses + seen.wasted)
                    if seen.outcome != "wrong" or self._ran_out(seen):
                        while guesses < room and draws.random() < self._goes_on:
                            guesses += 1
                if outcome != "right":
                    break
                accepted += 1
            yield _Round(guesses, unread)
            position, unread = position + accepted + 1, accepted + 1

    def _outcomes(self, round_: RoundFacts) -> list[_Seen]:
        seen = [_Seen("right", depth, 0) for depth in range(round_.accepted)]
        if round_.drafted > round_.accepted:
            seen.append(_Seen("wrong", round_.accepted, round_.drafted - round_.accepted - 1))
        else:
            seen.append(_Seen("declined" if round_.drafted < self._k else None, round_.accepted, 0))
        return seen[: round_.delivered]

    def _ran_out(self, seen: _Seen) -> bool:
        return seen.depth + 1 + seen.wasted == self._k

    def _outcome_at(self, seen: _Seen, depth: int, draws: random.Random) -> Outcome:
        """What the drafter would make of this token at this place in a round."""
        odds = self._odds[min(depth, self._k - 1)]
        if seen.outcome is None:
            return draws.choices(_OUTCOMES, odds if self._blind else self._odds[-1])[0]
        if self._blind:
            then = self._odds[seen.depth][0]
            if seen.outcome == "right" and draws.random() * then > odds[0]:
                return draws.choices(_OUTCOMES[1:], odds[1:])[0]
            if seen.outcome != "right" and draws.random() * (1 - then) < odds[0] - then:
                return "right"
        return seen.outcome


class _Pricing:
    """The seconds that a round of this lane takes."""

    def __init__(self, report: Report, lane: Lane) -> None:
        rounds = [round_ for run in report.runs for round_ in run.lanes[lane.id].rounds]
        plain = [round_.target for run in report.runs for round_ in run.lanes[str(report.baseline)].rounds]
        method = method_of(lane)
        self._lane, self._passes = lane, dict[int, int]()
        self.target = measured_costs(report, "target", plain + [round_.target for round_ in rounds])
        drafts = [one for round_ in rounds for one in round_.drafts]
        self._draft = measured_costs(report, str(method and method.drafts_with), drafts)
        self._step = statistics.fmean(one.seconds for one in drafts) if drafts else 0
        # What is spent outside the passes is mostly picking tokens, so it goes with their number.
        outside = sum(one.seconds - one.target.seconds for one in rounds) - sum(one.seconds for one in drafts)
        self._per_token = outside / sum(round_.target.tokens for round_ in rounds)

    def seconds(self, round_: _Round, k: int) -> float:
        if k not in self._passes:
            method = method_of(self._lane, k=k)
            self._passes[k] = method.passes.draft_passes if method else 0
        if self._passes[k] == 1 and k > 1:  # one pass reads the new tokens and k - 1 mask slots
            drafting = cost(self._draft, round_.unread + k - 1)
        elif self._passes[k] == 1 and self._lane.view == "slots":
            drafting = cost(self._draft, round_.unread)
        else:  # a pass for each guess, and one for the guess that it declined
            drafting = self._step * min(self._passes[k], round_.guesses + 1)
        checked = round_.guesses + 1
        return drafting + cost(self.target, checked) + self._per_token * checked
