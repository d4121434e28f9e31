"""Which lanes are faster than which, and how sure that is.

Every lane answers the same prompts, so lanes are compared in pairs and whole prompts are resampled. Percentiles of a
bootstrap are too narrow with few prompts, so the interval is its standard error times Student's t.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_PROMPTS = 5  # with fewer there is no interval
RESOLUTION = 0.02  # a smaller lead is a tie however steady it is: a lane's place in the race can be worth that much

_RESAMPLES = 2000

Table = NDArray[np.float64]


class Ratio(NamedTuple):
    """One lane's rate over another's."""

    value: float
    interval: tuple[float, float] | None  # 95%; None with too few prompts

    @property
    def is_lead(self) -> bool:
        return self.interval is not None and self.interval[0] > 1 and self.value >= 1 + RESOLUTION


class Ranking:
    """`tokens` and `seconds` are [prompts, lanes], with a prompt's repeats added up. Rates are totals over totals."""

    def __init__(self, lanes: list[str], tokens: Table, seconds: Table) -> None:
        self.prompts = len(tokens)
        self.rates = dict(zip(lanes, (tokens.sum(axis=0) / seconds.sum(axis=0)).tolist(), strict=True))
        self.order = sorted(lanes, key=lambda lane: -self.rates[lane])  # the fastest first
        # Not `@`, whose threads would spin on into the next race.
        totals = [np.einsum("rp,pl->lr", _draws(self.prompts), table) for table in (tokens, seconds)]
        self._log_rates = dict(zip(lanes, np.log(totals[0] / totals[1]), strict=True))  # each [resamples]
        # A long answer weighs more than a short one, so uneven prompts count as fewer.
        shares = (seconds / seconds.sum(axis=0)).mean(axis=1)
        freedom = max(2, 1 / float(np.square(shares).sum()) - 1)
        self._errors_wide = _student(freedom) * math.sqrt(1 + 1 / freedom)

    @property
    def leaders(self) -> list[str]:
        """The lanes that no other leads, the fastest first."""
        return [lane for lane in self.order if not any(self.ratio(other, lane).is_lead for other in self.order)]

    def ratio(self, lane: str, other: str) -> Ratio:
        value = self.rates[lane] / self.rates[other]
        reach = math.exp(self._errors_wide * float(np.std(self._log_rates[lane] - self._log_rates[other])))
        return Ratio(value, (value / reach, value * reach) if self.prompts >= MIN_PROMPTS else None)


@functools.lru_cache(maxsize=4)
def _draws(prompts: int) -> NDArray[np.uint8]:
    """How often each resample draws each prompt. The seed is fixed, so one set of traces has one report."""
    generator = np.random.default_rng(0)
    picks = (generator.integers(prompts, size=prompts) for _ in range(_RESAMPLES))
    return np.stack([np.bincount(drawn, minlength=prompts).astype(np.uint8) for drawn in picks])


def _student(freedom: float) -> float:
    """The 97.5th percentile of Student's t, by its series in 1 / freedom: within 1% from two degrees on."""
    return sum(term / freedom**power for power, term in enumerate((1.95996, 2.37227, 2.8225, 2.55585, 1.58953)))
