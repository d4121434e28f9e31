from contextlib import closing

import pytest

from app.space.limits import SPACE_NEW_TOKENS, SPACE_PROMPT_TOKENS
from app.space.zero_gpu import Reservations
from decoding import Settings
from decoding.methods.machine import Machine
from decoding.models.presets import find_preset
from tests.page.server import Call, http, race, token_ids, until

SIGNED_OUT_QUOTA, DURATION_FACTOR = 120, 1.5


def test_a_race_is_one_gpu_call_in_a_forked_worker(space, scheduler, engine):
    before = len(scheduler.queries("/schedule"))
    trace = race(space, "Count to ten", card_schedule="overlapped")
    solo = engine.race("Count to ten", max_new_tokens=24, methods=["baseline"]).lanes[0].token_ids
    assert list(token_ids(trace).values()) == [solo] * 4
    assert scheduler.queries("/startup-report")
    assert len(scheduler.queries("/schedule")) == before + 1
    assert scheduler.calls[-1] == ("/release", {"allowToken": "allowed", "fail": "false"})
    workers = {int(query["pid"]) for query in scheduler.queries("/allow")}
    assert set(space.passes()) <= workers and space.process.pid not in workers


def test_the_reservation_grows_with_the_work(space, scheduler):
    for tokens, methods in ((8, "baseline"), (64, "baseline"), (64, "baseline,speculative,pard,card")):
        race(space, "Hi", max_new_tokens=tokens, methods=methods)
    short, long, wide = (int(query["durationSeconds"]) for query in scheduler.queries("/schedule")[-3:])
    assert short < long < wide


def test_the_default_race_fits_a_signed_out_visitor_twice():
    default = Settings(**find_preset("qwen3-8b").settings)
    assert 2 * DURATION_FACTOR * Reservations().seconds(192, default, Machine()) <= SIGNED_OUT_QUOTA


def test_stop_gives_the_gpu_back_and_keeps_the_worker(space, scheduler):
    expected = token_ids(race(space, "Again"))
    passes, releases, workers = len(space.passes()), len(scheduler.queries("/release")), scheduler.queries("/allow")
    with space.fault("slow"):
        call = Call(space, "A long answer", {"max_new_tokens": SPACE_NEW_TOKENS})
        with closing(call.messages()) as messages:
            next(messages)
            until(lambda: len(space.passes()) > passes + 10)
            call.cancel()
        until(lambda: len(scheduler.queries("/release")) > releases)
    assert len(space.passes()) - passes < SPACE_NEW_TOKENS
    assert token_ids(race(space, "Again")) == expected
    assert scheduler.queries("/allow") == workers


def test_a_spent_quota_is_explained(space, scheduler, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "seconds_left", 3)
        message = Call(space, "Hi", {}, headers={"X-IP-Token": "a.e30.c"}).result()
    assert "3s left" in message and "Sign in" in message
    assert token_ids(race(space, "Hi"))


@pytest.mark.parametrize(("fault", "message"), [("memory", "ran out of memory"), ("draft", "the <b>draft</b> broke")])
def test_a_workers_fault_keeps_its_message(space, fault, message):
    with space.fault(fault):
        assert message in race(space, "Hi", card_schedule="overlapped")
    assert token_ids(race(space, "Hi", card_schedule="overlapped"))


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("x" * SPACE_PROMPT_TOKENS, {}, f"this Space's limit is {SPACE_PROMPT_TOKENS}"),
        ("Hi", {"max_new_tokens": SPACE_NEW_TOKENS + 1}, f"this Space's limit is {SPACE_NEW_TOKENS}"),
        ("Hi", {"temperature": -1}, "temperature should be"),
        ("Hi", {"target": "another/model"}, "no setting called 'target'"),
        ("Hi", {"preset": "small"}, "no setting called 'preset'"),
    ],
    ids=["prompt", "answer", "setting", "target", "preset"],
)
def test_a_refused_race_costs_no_quota(space, scheduler, prompt, settings, message):
    before = len(scheduler.calls)
    assert message in race(space, prompt, **settings)
    assert len(scheduler.calls) == before


def test_a_space_runs_nothing_but_the_race(space):
    config = space.config
    assert [event["api_name"] for event in config["dependencies"] if event["backend_fn"]] == ["watch", "race"]
    functions = [name for component in config["components"] for name in component["props"].get("server_fns") or []]
    assert functions == ["status"]


def test_a_space_takes_no_files(space):
    upload = http.post(f"{space.url}/gradio_api/upload", files={"files": ("a.txt", b"a")})
    file = {"path": str(space.home / "cgroup"), "meta": {"_type": "gradio.FileData"}}
    read = http.get(f"{space.url}/gradio_api/file={file['path']}")
    assert [response.status_code for response in (upload, Call(space, "Hi", file).response, read)] == [403] * 3
