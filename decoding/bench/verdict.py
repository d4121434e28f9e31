"""A benchmark's decision, in words: a winner, a tie, or "don't speculate"."""

from dataclasses import dataclass
from typing import Literal

from decoding.bench.ranking import MIN_PROMPTS, Ranking, Ratio
from decoding.trace.records import Lane

Kind = Literal["winner", "tie", "baseline", "open"]  # "baseline": don't speculate; "open": there is too little to say

_END_TO_END = "end to end, with the prompt's reading counted"


@dataclass(frozen=True)
class Verdict:
    """As text it is one line, which has the word "tie" only if there is one."""

    kind: Kind
    leaders: list[str]  # the ids of the winner, or of the lanes that tie
    headline: str
    evidence: str
    end_to_end: str = ""  # the same with the prompt's reading counted
    disagrees: bool = False  # whether that changes the picture

    @property
    def brief(self) -> str:
        """The evidence, and the end-to-end figure only if it disagrees."""
        return f"{self.evidence} {self.end_to_end}" if self.disagrees else self.evidence

    def __str__(self) -> str:
        return " ".join(filter(None, [self.headline, self.evidence, self.end_to_end]))


def judge(lanes: list[Lane], decoding: Ranking, whole: Ranking) -> Verdict:
    """`decoding` ranks the lanes by their clocks, and `whole` with the reading of the prompt counted."""
    labels = {lane.id: lane.label for lane in lanes}
    plain = [lane.id for lane in lanes if lane.baseline]
    drafting = [lane for lane in decoding.order if lane not in plain]
    count = f"{decoding.prompts} prompt{'s' * (decoding.prompts != 1)}"
    if len(lanes) == 1:
        return Verdict("open", [], "Nothing to compare.", f"Only {lanes[0].label} raced.")
    if decoding.prompts < MIN_PROMPTS:
        evidence = f"It takes {MIN_PROMPTS}, and {count} raced."
        if plain and drafting and decoding.order[0] in plain:
            evidence += " So far no lane beats the baseline, so don't speculate on this evidence."
        return Verdict("open", [], "Too few prompts to name a winner.", evidence)

    leaders, (first, second, *_) = decoding.leaders, decoding.order
    kind: Kind = "tie" if len(leaders) > 1 else "winner"
    headline = (
        f"A tie between {_listed([labels[lane] for lane in leaders])}" if kind == "tie" else f"{labels[first]} wins"
    )
    rival = leaders[1] if kind == "tie" else second
    if not (plain and drafting):
        evidence = f"Over {count}, {labels[first]} decodes {_against(decoding.ratio(first, rival), labels[rival])}."
        changed = not set(leaders) & set(whole.leaders)
        caveat = f"But {_END_TO_END}, {labels[whole.order[0]]} is fastest." if changed else ""
        return Verdict(kind, leaders, f"{headline}.", evidence, caveat, changed)

    best, baseline = drafting[0], plain[0]
    speedup = decoding.ratio(best, baseline)
    evidence = f"Over {count}, {labels[best]} decodes {_against(speedup, 'the baseline')}"
    if not any(decoding.ratio(lane, baseline).is_lead for lane in drafting):
        headline = f"{headline}: don't speculate." if kind == "tie" else "Don't speculate."
        others = ", and no other lane does better" if len(drafting) > 1 else ""
        return Verdict("baseline", leaders, headline, f"{evidence}{others}.")
    if rival not in plain:
        evidence += f", and {_against(decoding.ratio(first, rival), labels[rival], '')}"
    return Verdict(
        kind, leaders, f"{headline}.", f"{evidence}.", *_end_to_end(whole, leaders, baseline, speedup, labels)
    )


def _end_to_end(
    whole: Ranking, leaders: list[str], baseline: str, decoding: Ratio, labels: dict[str, str]
) -> tuple[str, bool]:
    """What reading the prompt leaves of the best lane's gain, and whether that disagrees with its decoding rate."""
    speedup = whole.ratio(leaders[0], baseline)
    figure = f"{_END_TO_END}, it is {_against(speedup, 'the baseline', '')}"
    if decoding.is_lead and not speedup.is_lead:
        return f"But {figure}: no clear gain for the user.", True
    if not set(leaders) & set(whole.leaders):
        return f"But {figure}, and {labels[whole.order[0]]} is faster.", True
    if speedup.value - 1 < (decoding.value - 1) / 2:
        return f"But {figure}: reading takes over half of the gain.", True
    return f"{figure[0].upper()}{figure[1:]}.", False


def _against(ratio: Ratio, other: str, interval_name: str = "95% interval ") -> str:
    low, high = ratio.interval or (0, 0)
    return f"{ratio.value:.2f}× as fast as {other} ({interval_name}{low:.2f} to {high:.2f})"


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
