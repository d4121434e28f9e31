"""A lane ends at its first committed EOS or at the cap, wherever in a block that falls."""

import pytest

from tests import doubles
from tests.doubles import Scripted, counting
from tests.tiny import END

pytestmark = pytest.mark.parametrize("schedule", ["overlapped", "turns"])


def race(target, draft, k, cap, schedule):
    options = {"speculative_k": k, "pard_k": k, "card_path_limit": k, "card_schedule": schedule}
    return doubles.race(Scripted(target), Scripted(draft), max_new_tokens=cap, **options)


def ending_at(place):
    return lambda position: END if position == place - 1 else counting(position)


@pytest.mark.parametrize("place", range(1, 8))
def test_eos_inside_a_block(place, schedule):
    for lane in race(ending_at(place), ending_at(place), 5, 20, schedule).lanes:
        assert (lane.token_ids, lane.stop_reason) == ([*map(counting, range(place - 1)), END], "eos")
        assert lane.summary.tokens == place
        assert lane.text == doubles.TOKENIZER.decode(lane.token_ids[:-1])


def test_a_rejected_eos_stops_nothing(schedule):
    for lane in race(counting, ending_at(3), 5, 12, schedule).lanes:
        assert (lane.token_ids, lane.stop_reason) == (list(map(counting, range(12))), "length")


@pytest.mark.parametrize(
    ("cap", "place", "count", "reason"),
    [*((cap, 99, cap, "length") for cap in (1, 2, 8, 9, 10)), (6, 4, 4, "eos"), (6, 6, 6, "eos"), (6, 7, 6, "length")],
)
def test_length_cap(cap, place, count, reason, schedule):
    for lane in race(ending_at(place), ending_at(place), 8, cap, schedule).lanes:
        assert (len(lane.token_ids), lane.stop_reason) == (count, reason)
