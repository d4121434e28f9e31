"""Which lanes are faster than which, and how sure that is.

Every lane answers the same prompts, so lanes are compared in pairs and whole prompts are resampled. The interval is
a studentised bootstrap, which keeps its 95% with few prompts, where plain percentiles are too narrow.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_PROMPTS = 5  # with fewer there is no interval
RESOLUTION = 0.02  # a smaller lead is a tie however steady it is: a lane's place in the race can be worth that much

_RESAMPLES = 2000
_SIGNS = np.array([1, -1, -1, 1])  # a ratio of rates is (tokens / seconds) / (other tokens / other seconds)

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
        self._columns = {lane: np.stack([tokens[:, i], seconds[:, i]], axis=1) for i, lane in enumerate(lanes)}
        self.rates = dict(zip(lanes, (tokens.sum(axis=0) / seconds.sum(axis=0)).tolist(), strict=True))
        self.order = sorted(lanes, key=lambda lane: -self.rates[lane])  # the fastest first

    @property
    def leaders(self) -> list[str]:
        """The fastest lane, and those that it doesn't clearly lead."""
        return [lane for lane in self.order if not self.ratio(self.order[0], lane).is_lead]

    def ratio(self, lane: str, other: str) -> Ratio:
        value = self.rates[lane] / self.rates[other]
        if self.prompts < MIN_PROMPTS:
            return Ratio(value, None)
        if lane == other:
            return Ratio(1, (1, 1))
        columns = np.concatenate([self._columns[lane], self._columns[other]], axis=1)
        (estimate,), (error,) = _log_ratios(columns, np.ones((1, self.prompts), np.uint8))
        estimates, errors = _log_ratios(columns, _draws(self.prompts))
        distances = np.abs(estimates - estimate) / np.maximum(errors, 1e-9)
        reach = math.exp(min(float(np.quantile(distances, 0.95) * error), 10))
        return Ratio(value, (value / reach, value * reach))


@functools.lru_cache(maxsize=4)
def _draws(prompts: int) -> NDArray[np.uint8]:
    """How often each resample draws each prompt. The seed is fixed, so one set of traces has one report."""
    generator = np.random.default_rng(0)
    picks = (generator.integers(prompts, size=prompts) for _ in range(_RESAMPLES))
    return np.stack([np.bincount(drawn, minlength=prompts).astype(np.uint8) for drawn in picks])


def _log_ratios(columns: Table, draws: NDArray[np.uint8]) -> tuple[Table, Table]:
    """For each row of `draws`, the log of the ratio of rates, and its standard error by the delta method."""
    # Not `@`: its threads would spin on into the next race.
    totals = np.einsum("rp,pi->ri", draws, columns)  # [resamples, 4]
    influences = np.einsum("ri,pi->rp", _SIGNS / totals, columns)
    variances = np.einsum("rp,rp,rp->r", draws, influences, influences)
    return np.einsum("ri,i->r", np.log(totals), _SIGNS), np.sqrt(variances)
