import shutil
import threading
from pathlib import Path

import pytest

from app.server import loader as module
from app.server.loader import Choice, Loader
from decoding import DraftraceError
from decoding.models.checkpoint import Checkpoint
from decoding.trace.pricing import Machine
from tests import tiny
from tests.page.server import PATIENCE


@pytest.fixture
def loader(family):
    loader = Loader(Choice(None, family.target))
    list(loader.wait())
    return loader


@pytest.fixture(params=["room for both", "no room"])
def room(request, monkeypatch):
    monkeypatch.setattr(module, "_fits", lambda _: request.param == "room for both")
    return request.param == "room for both"


@pytest.fixture
def download(monkeypatch):
    """Holds every download until `go` is set, and lists them."""
    fetch = Checkpoint.fetch_weights

    def held(self, *args, **kwargs):
        held.names.append(self.name)
        assert held.go.wait(PATIENCE)
        return fetch(self, *args, **kwargs)

    held.go, held.names = threading.Event(), []
    monkeypatch.setattr(Checkpoint, "fetch_weights", held)
    yield held
    held.go.set()


def answer(loader):
    return loader.engine.race("Hi", max_new_tokens=6).lanes[0].token_ids


def loaded(loader):
    return {role: model["id"] for role, model in loader.status()["models"].items()}


def join_loads():
    for thread in threading.enumerate():
        if thread.name == "loader":
            thread.join(PATIENCE)


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_failed_load_keeps_the_working_models(loader, family, room, tmp_path, damage):
    expected, engine = answer(loader), loader.engine
    weights = Path(shutil.copytree(family.draft, tmp_path / "broken")) / "model.safetensors"
    weights.unlink() if damage == "missing" else weights.write_bytes(weights.read_bytes()[:-999])
    with pytest.raises(DraftraceError, match="broken"):
        list(loader.switch(Choice(None, str(weights.parent))))
    assert loaded(loader) == {"target": family.target} and answer(loader) == expected
    assert loader.engine is engine


def test_unloaded_models_are_reloaded_after_a_cancel(loader, family, monkeypatch):
    warm_engine, expected = module._warm_engine, answer(loader)

    def cancelled_midway(preset, load):
        if preset.target == family.draft:
            assert loader._engine is None
            loader.cancel()
        return warm_engine(preset, load)

    monkeypatch.setattr(module, "_fits", lambda _: False)
    monkeypatch.setattr(module, "_warm_engine", cancelled_midway)
    with pytest.raises(DraftraceError, match="cancelled"):
        list(loader.switch(Choice(None, family.draft)))
    assert loaded(loader) == {"target": family.target} and answer(loader) == expected


def test_a_cancel_waits_for_no_download(loader, family, room, download):
    engine, switching = loader.engine, loader.switch(Choice(None, family.draft))
    next(activity for activity in switching if download.names)
    loader.cancel()
    assert loader.status()["state"] == "ready"
    with pytest.raises(DraftraceError, match="cancelled"):
        list(switching)
    download.go.set()
    join_loads()
    assert loader.engine is engine


def test_asking_twice_loads_once_and_asking_for_others_replaces_the_load(loader, family, download):
    first, again, other = (loader.switch(Choice(None, name)) for name in (family.draft, family.draft, family.pard))
    next(activity for activity in first if download.names)
    next(again)
    assert download.names == [family.draft]
    next(activity for activity in other if family.pard in download.names)
    download.go.set()
    list(other)
    join_loads()
    assert loaded(loader) == {"target": family.pard}


def test_the_status_names_a_pard_2_draft_as_such_and_gives_the_notes(loader, family, tmp_path):
    pard = tiny.save(tiny.random_model(), tmp_path, pard_token=tiny.MASK, spd_type="pard2")
    list(loader.switch(Choice(None, family.target, None, pard)))
    status = loader.status()
    assert status["models"]["pard"]["label"] == f"{pard} (PARD-2)"
    assert any("is a PARD-2 draft" in note for note in status["notes"])
    assert status["defaults"] == loader.engine.race("Hi").settings and "card" in status["missing"]


@pytest.mark.parametrize(
    ("one", "wide", "length"), [(0.03, 0.12, None), (0.045, 0.18, 64), (0.045, 1, 48), (0.12, 0.48, 32), (2, 8, 32)]
)
def test_a_slow_machine_gets_a_shorter_race_unless_the_preset_sets_a_length(engine, monkeypatch, one, wide, length):
    costs = {role: {1: one, 32: wide} for role in engine.runners}
    monkeypatch.setattr(type(engine), "machine", Machine(costs))
    assert module._describe(engine)["pageDefaults"].get("max_new_tokens") == length
    monkeypatch.setitem(engine.preset.settings, "max_new_tokens", 200)
    assert "max_new_tokens" not in module._describe(engine)["pageDefaults"]
