"""At what load speculation stops paying: each lane's mean round, priced for many requests at once."""

from dataclasses import dataclass
from statistics import fmean

from decoding.bench.curve import measured_costs, method_of
from decoding.bench.report import Report
from decoding.bench.runs import RoundFacts
from decoding.methods.machine import Costs, cost
from decoding.trace.records import Lane

LOADS = tuple(sorted({round(2 ** (step / 8)) for step in range(73)}))  # 1 to 512 concurrent requests

HERE = "This machine"
# The tokens that one pass takes before arithmetic costs more than reading 16-bit weights: FLOP/s over bytes/s.
GPUS = {"A100": round(312e12 / 2.039e12), "H100": round(989e12 / 3.35e12)}

ASSUMPTIONS = (
    "This is a projection: no concurrent requests and no other hardware were run.",
    "Concurrent requests share each pass, every request makes its lane's mean round, and draft and target take turns.",
    "On this machine a pass costs what was measured, and beyond the largest one measured, in proportion to its tokens.",
    "On a GPU a pass costs the same up to "
    + " or ".join(f"{tokens} tokens ({name})" for name, tokens in GPUS.items())
    + ", which is its datasheet's arithmetic over its bandwidth, and in proportion beyond.",
    "A draft pass keeps the share of a target pass that it has here. On a GPU a small draft usually costs more.",
    "Reading the attention cache and the prompts is left out. Long contexts favour speculation more than this shows.",
)


@dataclass(frozen=True)
class Projection:
    lane: Lane
    speedups: dict[str, list[float]]  # by hardware, at each of LOADS

    def stops_paying(self, hardware: str) -> int | None:
        """The least load from which on the baseline is as fast; None if the lane is still ahead at the greatest."""
        ahead = [index for index, speedup in enumerate(self.speedups[hardware]) if speedup > 1]
        return dict(enumerate(LOADS)).get(ahead[-1] + 1 if ahead else 0)


def projections(report: Report) -> list[Projection]:
    """One for each lane that speculates, the fastest first. They need a baseline."""
    if not report.baseline:
        return []
    rounds = {lane.id: [one for run in report.runs for one in run.lanes[lane.id].rounds] for lane in report.lanes}
    in_turn = [one.target for lane in report.lanes if not lane.overlap for one in rounds[lane.id]]
    target = measured_costs(report, "target", in_turn)
    lanes = sorted(
        (lane for lane in report.lanes if not lane.baseline), key=lambda lane: -report.decoding.rates[lane.id]
    )
    return [_project(report, lane, rounds[lane.id], target) for lane in lanes]


def _project(report: Report, lane: Lane, rounds: list[RoundFacts], target: Costs) -> Projection:
    drafts, method = [one for round_ in rounds for one in round_.drafts], method_of(lane)
    draft = measured_costs(report, str(method and method.drafts_with), drafts)
    delivered, checked = fmean(one.delivered for one in rounds), fmean(one.target.tokens for one in rounds)
    passes, read = len(drafts) / len(rounds), fmean([one.tokens for one in drafts] or [1])

    def speedups(target: Costs, draft: Costs) -> list[float]:
        def round_seconds(load: int) -> float:
            return _cost(target, load * checked) + passes * _cost(draft, load * read)

        return [delivered * cost(target, load) / max(round_seconds(load), 1e-12) for load in LOADS]

    share = cost(draft, 1) / max(cost(target, 1), 1e-12)
    on_gpus = {name: speedups({tokens: 1}, {tokens: share}) for name, tokens in GPUS.items()}
    # Traces of the first release may hold no calibration, and their own few sizes say nothing of larger passes.
    return Projection(lane, ({HERE: speedups(target, draft)} if len(target) > 1 else {}) | on_gpus)


def _cost(costs: Costs, tokens: float) -> float:
    """Of a mean size, which need not be whole."""
    whole, part = divmod(tokens, 1)
    return (1 - part) * cost(costs, int(whole)) + part * cost(costs, int(whole) + 1)
