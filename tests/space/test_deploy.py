import json
from functools import partial

import pytest
from huggingface_hub import HfApi, SpaceCard, constants

from app.space import deploy as module
from app.space.bundle import app_files
from app.tabs.examples import examples
from app.tabs.trial import judge_pard
from decoding import DraftraceError, Trace
from decoding.models.presets import Preset, save_preset
from tests.space.mocks import Hub, serving


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving(Hub()) as hub:
        monkeypatch.setattr(module, "HfApi", partial(HfApi, endpoint=hub.url))
        monkeypatch.setattr(module, "_POLL_SECONDS", 0)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        monkeypatch.setenv("DRAFTRACE_HOME", str(tmp_path))
        yield hub


def deploy(name="me/race", **options):
    said = []
    defaults = {"hardware": None, "preset": None, "static": False, "dry_run": False}
    module.deploy(name, say=said.append, **defaults | options)
    return "\n".join(said)


def test_deploy_creates_uploads_waits_and_races(hub, space):
    hub.host = space.url
    said = deploy(preset="qwen3-4b")
    assert hub.created.items() >= {"sdk": "gradio", "hardware": "zero-a10g"}.items()
    assert hub.variables == {"GRADIO_SSR_MODE": "false", "DRAFTRACE_PRESET": "qwen3-4b"}
    assert hub.files == app_files("qwen3-4b")
    assert f"Live at {hub.url}/spaces/me/race" in said
    assert said.count("tokens/s") == 4 and "1.00x" in said and "PARD's acceptance is" in said


def test_a_second_deploy_replaces_our_files_alone_and_waits_for_its_own_build(hub, space):
    hub.host, hub.created, hub.files = space.url, {"sdk": "gradio"}, {"app/gone.py": b"", "notes.md": b"mine"}
    hub.stages = [{"stage": "RUNNING", "sha": "old"}, {"stage": "BUILD_ERROR"}, *hub.stages]
    deploy(hardware="l4x1")
    assert hub.files == app_files(None) | {"notes.md": b"mine"}
    assert hub.hardware == "l4x1" and hub.stages == [{"stage": "RUNNING"}]


def test_the_files_are_what_the_app_needs_and_no_more():
    files = app_files(None)
    assert {name.partition("/")[0] for name in files} == {
        *("app.py", "requirements.txt", "README.md", "LICENSE", "app", "decoding", "assets")
    }
    assert {"decoding/runtime/cpu/native.c", "assets/player/player.js", "assets/recordings/code.json"} <= set(files)
    assert not [name for name in files if "__pycache__" in name or name.startswith("app/cli")]
    card = SpaceCard(files["README.md"].decode()).data
    assert f"gradio=={card.sdk_version}" in files["requirements.txt"].decode().split()
    assert (card.sdk, card.app_file, card.python_version) == ("gradio", "app.py", "3.12.12")
    assert len(card.short_description) <= 60


def test_a_static_space_is_the_player_and_its_recordings(hub):
    hub.stages = [{"stage": "RUNNING"}]
    said = deploy(static=True)
    assert hub.created["sdk"] == "static" and "hardware" not in hub.created and not hub.variables
    assert set(hub.files) == {"README.md", "index.html"}
    assert SpaceCard(hub.files["README.md"].decode()).data.sdk == "static"
    assert all(example.prompt in hub.files["index.html"].decode() for example in examples())
    assert "Live at" in said and "Racing" not in said


def test_a_dry_run_lists_the_files_and_needs_no_hub(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert set(app_files(None)) <= set(deploy(dry_run=True).split())
    assert hub.requests == []


def test_a_missing_token(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(DraftraceError, match="hf auth login"):
        deploy()
    assert hub.requests == []


def test_a_refused_plan(hub):
    hub.refusal = 402, {"error": "This hardware needs a PRO subscription."}
    with pytest.raises(DraftraceError, match=r"needs a PRO subscription.*--static"):
        deploy(hardware="cpu-basic")
    assert hub.files == {}


@pytest.mark.parametrize(("stage", "log"), [("BUILD_ERROR", "build"), ("RUNTIME_ERROR", "run")])
def test_a_failed_build_shows_its_log(hub, stage, log):
    hub.stages[-1] = {"stage": stage, "errorMessage": "Exit code: 1"}
    with pytest.raises(DraftraceError, match=f"{stage}.\nExit code: 1\nthe last line of the {log} log"):
        deploy()


def test_a_failed_closing_race_gives_the_apps_message(hub, space):
    hub.host = space.url
    with space.fault("memory"), pytest.raises(DraftraceError, match=r"is up, but.*out of memory"):
        deploy()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "race"}, "USER/NAME"),
        ({"hardware": "h9000"}, "Unknown hardware"),
        ({"preset": "huge"}, "Unknown preset"),
        ({"static": True, "preset": "small"}, "runs no models"),
    ],
)
def test_mistakes_are_named_before_the_hub_is_asked(hub, options, message):
    with pytest.raises(DraftraceError, match=message):
        deploy(**options)
    assert hub.requests == []


def test_a_saved_preset_travels_unless_it_names_a_folder(hub, family):
    save_preset(Preset(target="some/target", settings={"pard_k": 7}), "mine")
    presets = json.loads(app_files("mine")["assets/presets.json"])
    assert presets["mine"] == {"target": "some/target", "settings": {"pard_k": 7}} and "small" in presets
    save_preset(Preset(target=family.target), "local")
    with pytest.raises(DraftraceError, match="a Space can't reach"):
        deploy(preset="local")


def test_pard_is_sane_when_trained_and_not_when_its_masks_are_noise(engine):
    assert "is sane" in judge_pard(Trace.load(examples()[0].recording))
    assert "too low" in judge_pard(engine.race("Hi", max_new_tokens=80, pard_k=4, methods=["pard"]))
    assert "unchecked" in judge_pard(engine.race("Hi", max_new_tokens=2, methods=["baseline"]))
