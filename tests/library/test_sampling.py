"""Sampling keeps the target's distribution, and one seed gives one text."""

import random
import time

import pytest
import torch
from scipy.stats import chisquare
from transformers import RepetitionPenaltyLogitsProcessor, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from decoding import DraftraceError, Settings
from decoding.runtime.sampling import Sampler
from tests import doubles
from tests.doubles import Scripted, outcomes

TARGET, DRAFT = {1: 0.5, 2: 0.3, 3: 0.2}, {1: 0.6, 2: 0.3, 3: 0.1}


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("speculative", {}, [0.5, 0.3, 0.2]),
        ("pard", {"top_k": 2}, [0.625, 0.375]),
        ("card", {"top_p": 0.7, "card_width": 2}, [0.625, 0.375]),
        ("card", {"temperature": 0.8, "card_width": 2, "card_schedule": "turns"}, [p**1.25 for p in TARGET.values()]),
    ],
)
def test_the_targets_distribution_is_kept(method, options, expected):
    options = {"temperature": 1, "methods": [method], "max_new_tokens": 250} | options
    runners = Scripted(lambda _: TARGET), Scripted(lambda _: DRAFT)
    lanes = [doubles.race(*runners, seed=seed, **options).lanes[0] for seed in range(20)]
    tokens = [token for lane in lanes for token in lane.token_ids]
    counts = [tokens.count(token) for token in range(1, len(expected) + 1)]
    shares = [weight / sum(expected) for weight in expected]
    assert sum(counts) == 5000
    assert [count / 5000 for count in counts] == pytest.approx(shares, abs=0.03)
    assert chisquare(counts, [5000 * share for share in shares]).pvalue > 0.001
    assert set().union(*map(outcomes, lanes)) >= {"full", "partial", "zero"}


def test_processing_equals_transformers():
    logits, text = 3 * torch.randn(3, 200, generator=torch.Generator().manual_seed(0)), list(range(0, 200, 3))
    settings = Settings(temperature=0.7, top_k=40, top_p=0.9, repetition_penalty=1.4, seed=0)
    paths = [[], [1], [2, 4]]
    for row, path, choice in zip(logits, paths, Sampler(settings, 200, 1).pick(logits, text, paths), strict=True):
        expected = row[None]
        for step in (
            RepetitionPenaltyLogitsProcessor(1.4),
            TemperatureLogitsWarper(0.7),
            TopKLogitsWarper(40),
            TopPLogitsWarper(0.9),
        ):
            expected = step(torch.tensor([text + path]), expected)
        torch.testing.assert_close(choice.logits.softmax(0), expected[0].softmax(0))


@pytest.mark.parametrize("options", [{"temperature": 1e-6}, {"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-9}])
def test_extremes_give_the_greedy_text(engine, options):
    greedy = engine.race("extremes", methods="baseline", max_new_tokens=20).lanes[0].token_ids
    trace = engine.race("extremes", max_new_tokens=20, **({"temperature": 1} | options))
    assert [lane.token_ids for lane in trace.lanes] == [greedy] * 4


def test_a_draft_with_no_likely_token_in_common():
    trace = doubles.race(
        Scripted(lambda _: TARGET), Scripted(lambda _: 9), temperature=1, top_k=3, seed=0, max_new_tokens=9
    )
    assert all(lane.summary.identical and set(lane.token_ids) <= {1, 2, 3} for lane in trace.lanes)


@pytest.mark.parametrize("temperature", [0, 1])
def test_nan_logits_are_an_error(temperature):
    with pytest.raises(DraftraceError, match="logits are not numbers"):
        doubles.race(
            Scripted(lambda _: {1: 0.5, 2: float("nan")}), Scripted(lambda _: 1), temperature=temperature, top_p=0.9
        )


def test_one_seed_gives_one_text_in_every_lane(engine):
    def texts(seed):
        trace = engine.race("seeds", temperature=0.8, seed=seed, max_new_tokens=32)
        assert len({tuple(lane.token_ids) for lane in trace.lanes}) == 1
        return trace.lanes[0].token_ids, trace.settings["seed"]

    state = torch.get_rng_state()
    assert texts(0) == texts(0)
    assert texts(0)[0] != texts(1)[0]
    unseeded = texts(None)
    assert unseeded[0] != texts(None)[0]
    assert texts(unseeded[1]) == unseeded
    assert torch.equal(state, torch.get_rng_state())


def test_thread_timing_changes_nothing():
    def rounds(pause):
        draft = Scripted(lambda _: DRAFT, lambda step: time.sleep(random.uniform(0, pause)))
        trace = doubles.race(
            Scripted(lambda _: TARGET), draft, methods=["card"], temperature=1, seed=0, max_new_tokens=32
        )
        return [round_.tokens for round_ in trace.lanes[0].rounds]

    assert rounds(0.005) == rounds(0)
