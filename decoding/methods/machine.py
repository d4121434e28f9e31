"""What a method may know of the machine: its measured pass costs, and where the models run."""

import bisect
from dataclasses import dataclass, field

Costs = dict[int, float]  # seconds per pass, by its token count


@dataclass(frozen=True)
class Machine:
    costs: dict[str, Costs] = field(default_factory=dict)  # by role; empty until they are measured
    roles: tuple[str, ...] = ("target", "draft", "pard")  # those that have a model
    on_gpu: bool = False
    cores: int = 1
    dedicated: bool = False  # whether the drafts have a device of their own
    sharing: float | None = None  # the time of a target pass and some draft passes at once, over their time in turn

    def seconds(self, role: str, tokens: int) -> float:
        return cost(self.costs[role], tokens)


def cost(costs: Costs, tokens: int) -> float:
    """Interpolated between the measured sizes, and in proportion beyond them."""
    sizes = sorted(costs)
    if tokens <= sizes[0]:
        return costs[sizes[0]]
    if tokens >= sizes[-1]:
        return costs[sizes[-1]] * tokens / sizes[-1]
    above = bisect.bisect_left(sizes, tokens)
    low, high = sizes[above - 1], sizes[above]
    return costs[low] + (costs[high] - costs[low]) * (tokens - low) / (high - low)
