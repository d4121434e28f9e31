"""PARD-2, EAGLE-3 and DFlash as lanes. test_head_references.py checks the last two against their authors' code."""

import functools
import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import decoding
from app.space import budget
from decoding import DraftraceError, Settings
from decoding.bench.replay import Replay
from decoding.methods import METHODS
from decoding.methods.lookup import Lookup
from decoding.models import heads
from decoding.models.checkpoint import Checkpoint
from decoding.runtime.context import Context
from decoding.runtime.cuda.graphs import GraphRunner
from scripts.check_gpu.emulation import RecordedGraphs
from tests import doubles, tiny, tiny_heads
from tests.tiny_heads import assert_same_logits, steered_race

LANES = ["pard:k=3", "eagle3:k=3,width=1", "eagle3:k=3,width=2,nodes=9", "dflash:k=3"]


@pytest.fixture(scope="module")
def lineup(tmp_path_factory):
    return tiny_heads.make_lineup(tmp_path_factory.mktemp("heads"))


@pytest.fixture(scope="module")
def engine(lineup):
    return decoding.load(**lineup)


@pytest.fixture
def fixed_costs(monkeypatch):
    costs = doubles.CPU_LIKE.costs
    doubles.fix_costs(monkeypatch, doubles.Machine(costs | dict.fromkeys(["eagle3", "dflash"], costs["draft"])))


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.9, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 3}])
def test_every_lane_gives_the_baselines_ids(engine, sampling):
    trace = engine.race("Hello", lanes=["baseline", *LANES, "hybrid:masks=2"], max_new_tokens=12, **sampling)
    assert len({tuple(lane.token_ids) for lane in trace.lanes}) == 1
    described = [(lane.label.split()[0], lane.target_layers) for lane in trace.lanes]
    assert described[:3] == [("Baseline", []), ("PARD-2", [0, 4, 6]), ("EAGLE-3", [2, 3])]
    assert described[4] == ("DFlash", [1, 4])
    assert set(trace.environment.models) == {"target", "pard", "eagle3", "dflash"}
    assert {runner.slot_pool.leased for runner in engine._models.values()} == {0}


def test_the_lanes_stay_within_what_they_declare(engine):
    settings = {"lanes": [*LANES, "eagle3:k=8,width=10,nodes=60"], "max_new_tokens": 12, "temperature": 1, "seed": 0}
    for plan, lane in zip(engine.settings(**settings).plans, engine.race("Hi", **settings).lanes, strict=True):
        limits = plan.method.passes
        for round_ in lane.rounds:
            *drafts, target = (span.tokens for span in round_.spans)
            assert target <= limits.verify_tokens and len(drafts) <= limits.draft_passes
            assert max(drafts, default=0) <= limits.draft_tokens
            assert len(round_.model_dump_json()) <= budget.round_bytes(plan)


def test_a_prompt_of_one_token_has_no_hidden_states_yet(engine):
    trace = engine.race("a", lanes=["baseline", *LANES], raw=True, max_new_tokens=4)
    assert len({tuple(lane.token_ids) for lane in trace.lanes}) == 1


@torch.no_grad()
def pard2_logits(target, folder, rows):
    """transformers on `inputs_embeds`, with no KV cache."""
    draft, projection = tiny.reference(folder), torch.load(Path(folder, "warp_model.bin"))
    for row in rows:
        states = target(torch.tensor([row.text[:-1]]), output_hidden_states=True).hidden_states
        features = torch.cat([states[layer][0] for layer in tiny_heads.PARD2_LAYERS], dim=1)
        features = torch.cat([0 * features[:1], features, *[features[-1:]] * len(row.path)])
        added = torch.nn.functional.linear(
            features, projection["target_proj.weight"], projection.get("target_proj.bias")
        )
        embeddings = draft.get_input_embeddings()(torch.tensor(row.text + [tiny.MASK] * len(row.path)))
        yield draft(inputs_embeds=(embeddings + draft.config.pard2_scale * added)[None]).logits[0, -1]


@pytest.mark.parametrize("kind", ["llama", "mistral"])  # the native runner and the general one
def test_pard2_gives_the_logits_of_transformers(lineup, tmp_path, fixed_costs, kind):
    projection = tiny_heads.random_tensors({"target_proj.weight": (32, 96), "target_proj.bias": (32,)})
    folder = tiny_heads.pard2(tmp_path, tiny.random_model(kind, seed=5), projection)
    engine, target = decoding.load(target=lineup["target"], pard=folder), tiny.reference(lineup["target"])
    rows = steered_race(engine, "pard:k=3")
    assert_same_logits(rows, list(pard2_logits(target, folder, rows)))
    if kind == "llama":  # Hybrid must not keep rows that it ran without their own hidden states
        rows = [row for row in steered_race(engine, "hybrid:masks=2,lookup=false") if not row.path]
        assert_same_logits(rows, list(pard2_logits(target, folder, rows)))


@pytest.mark.parametrize("lane", LANES[1:])
def test_a_head_drafts_the_same_after_many_rounds_as_after_a_fresh_prefill(engine, lane):
    rows = steered_race(engine, lane)
    late = [row for row in rows if row.text == rows[-4].text and not row.path]
    head = engine.runners[lane.partition(":")[0]]
    with (
        Context(engine.runners["target"], layers=head.target_layers) as target,
        Context(head) as draft,
    ):
        draft.target, text, masks = target, late[0].text, late[0].rows if "dflash" in lane else 0
        target.prefill(text[:-1])
        assert_same_logits(late, [draft.run(text, masks=masks, rows=masks or 1)[0]])


@pytest.mark.slow
@pytest.mark.parametrize("lane", LANES)
def test_graphs_give_the_same_logits(lineup, engine, lane, fixed_costs, monkeypatch, tmp_path):
    window = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 7, "use_sliding_window": True}
    lineup = lineup | {"head": [lineup["head"][0], tiny_heads.write(tmp_path, *tiny_heads.dflash(**window))]}
    expected = steered_race(decoding.load(**lineup), lane)
    monkeypatch.setenv("DRAFTRACE_KERNEL", "torch")

    class Recorded(GraphRunner):
        def __init__(self, *arguments):
            super().__init__(*arguments, graphs=RecordedGraphs())

    monkeypatch.setattr("decoding.models.loading.TorchRunner", Recorded)
    monkeypatch.setattr("decoding.models.heads.TorchRunner", Recorded)
    graphed = decoding.load(**lineup)
    assert_same_logits(steered_race(graphed, lane), [row.logits for row in expected])
    runners = graphed.runners["target"], graphed.runners[lane.partition(":")[0]].inner
    before = [runner.eager_passes for runner in runners]
    graphed.race("a", lanes=["baseline", lane], raw=True, max_new_tokens=8)
    assert [runner.eager_passes for runner in runners] == before


def test_a_second_turn_drafts_as_if_uncached(engine):
    def race(prompt, **key):
        return engine.race(prompt, lanes=["baseline", *LANES], raw=True, max_new_tokens=5, **key)

    race("A first turn.", cache_key=1)
    cached, uncached = race("A first turn. And", cache_key=1), race("A first turn. And")
    assert cached.cached_tokens == 13 and all(lane.draft_cached_tokens == 13 for lane in cached.lanes[1:])
    for lane, expected in zip(cached.lanes, uncached.lanes, strict=True):
        drafts, others = ([token.draft for one in side.rounds for token in one.tokens] for side in (lane, expected))
        assert [draft and draft.top[0][0] for draft in drafts] == [draft and draft.top[0][0] for draft in others]


def test_a_replay_makes_the_passes_of_the_race(engine):
    trace = engine.race("Hello", lanes=LANES, max_new_tokens=12)
    assert "partial" in doubles.outcomes(trace.lanes[0])
    settings = Settings(**trace.settings)
    with closing(Replay(engine.track, trace.prompt_ids, trace.lanes[0].token_ids)) as replay:
        for plan, lane in zip(settings.plans, trace.lanes, strict=True):
            replayed = [[*passes.drafts, passes.target] for passes in replay.rounds(plan, settings)]
            assert replayed == [[span.tokens for span in round_.spans] for round_ in lane.rounds]


@pytest.mark.slow
def test_a_recurrent_target_takes_chains_and_lends_its_tables_from_its_files(lineup, tmp_path, fixed_costs):
    layers = {"layer_types": ["conv", "full_attention"] * 3, "block_auto_adjust_ff_dim": False}
    engine = decoding.load(**lineup | {"target": tiny.save(tiny_heads.target_model("lfm2", **layers), tmp_path)})
    for lane in "eagle3:k=3,width=1", "dflash:k=3":
        steered_race(engine, lane)
    assert "can't follow a tree" in engine.left_out(lanes=["eagle3:width=2"])[0]


def test_a_ninth_method_doesnt_break_the_warm_up(engine, monkeypatch):
    class Ninth(Lookup):
        name, colour = "ninth", None

    monkeypatch.setitem(METHODS, "ninth", Ninth)
    list(engine.warm_up())
    assert [plan.id for plan in engine.every_method()][-3:] == ["eagle3", "dflash", "ninth"]


def test_without_a_head_its_lane_is_left_out(lineup):
    missing = decoding.load(target=lineup["target"], head=lineup["head"][0]).missing
    assert "eagle3" not in missing and missing["dflash"].endswith("DFlash head. Give one with --head.")


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("eagle3", {"hidden_size": 64}, "whose hidden size is 32, but found one for 64"),
        ("eagle3", {"vocab_size": 300}, "whose vocabulary size is 258, but found one for 300"),
        ("eagle3", {"eagle_aux_hidden_state_layer_ids": [2, 4, 9]}, r"6 layers, but found one that reads layers \[2"),
        ("eagle3", {"speculators_config": {"verifier": {"architectures": ["Qwen3ForCausalLM"]}}}, "architecture"),
        ("eagle3", {"speculators_model_type": "dspark"}, "an EAGLE-3 or DFlash head, but found dspark"),
        ("eagle3", {"hidden_act": "gelu"}, "SiLU"),
        ("eagle3", {"eagle_config": "x"}, "Can't read the config"),
        ("dflash", {"num_target_layers": 36}, "whose layer count is 6, but found one for 36"),
        ("dflash", {"architectures": ["DFlash2DraftModel"]}, "but found DFlash2DraftModel"),
        ("dflash", {"dflash_config": {}}, "mask_token_id is missing"),
        ("dflash", {"dflash_config": {"mask_token_id": 999}}, "a mask_token_id in its vocabulary"),
    ],
)
def test_a_head_for_another_target_is_refused_from_its_config(lineup, tmp_path, kind, changes, message):
    (tmp_path / "config.json").write_text(json.dumps(getattr(tiny_heads, kind)()[0] | changes))
    with pytest.raises(DraftraceError, match=message):
        heads.open_head(str(tmp_path), Checkpoint.open(lineup["target"]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"markov_head.weight": torch.zeros(2)}, "only EAGLE-3's tensors, but found markov_head.weight"),
        ({"d2t": None}, "but found no d2t"),
        ({"d2t": torch.full((128,), 200)}, "ids outside its vocabulary"),
        ({"fc.weight": torch.zeros(32, 64)}, r"fc.weight of shape \[32, 96\], but found \[32, 64\]"),
    ],
)
def test_wrong_tensors_are_refused_by_name(lineup, tmp_path, changes, message):
    config, tensors = tiny_heads.eagle3()
    tiny_heads.write(tmp_path, config, {name: x for name, x in (tensors | changes).items() if x is not None})
    with pytest.raises(DraftraceError, match=message):
        heads.open_head(str(tmp_path), Checkpoint.open(lineup["target"])).tensors()


def test_a_model_in_the_wrong_role_is_refused(lineup):
    load = functools.partial(decoding.load, target=lineup["target"])
    with pytest.raises(DraftraceError, match="Give an EAGLE-3 or DFlash head as --head"):
        load(draft=lineup["head"][0])
    with pytest.raises(DraftraceError, match="an EAGLE-3 or DFlash head, but found LlamaForCausalLM"):
        load(head=lineup["target"])
    with pytest.raises(DraftraceError, match="are both DFlash heads"):
        load(head=lineup["head"][1:] * 2)


@pytest.mark.parametrize(
    ("named", "target", "outcome"),
    [
        ("meta-llama/Llama-3.1-8B-Instruct", "deepseek-ai/DeepSeek-R1-Distill-Llama-8B", "refused"),
        ("meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Meta-Llama-3-8B-Instruct", "refused"),
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", "meta-llama/Llama-3.1-8B-Instruct", "silent"),
        ("Qwen/Qwen3-8B", "unsloth/Qwen3-8B-GGUF:Q4_K_M", "silent"),
        (None, "Qwen/Qwen3-8B", "silent"),
        ("/data/models/snapshots/0a1b", "Qwen/Qwen3-8B", "noted"),
    ],
)
def test_a_head_that_names_another_hub_model_is_refused_from_its_config(lineup, tmp_path, named, target, outcome):
    verifier = {"speculators_config": {"verifier": {"name_or_path": named}}}
    (tmp_path / "config.json").write_text(json.dumps(tiny_heads.eagle3()[0] | verifier))
    on_hub = replace(Checkpoint.open(lineup["target"]), name=target, revision="0" * 40)
    if outcome == "refused":
        with pytest.raises(DraftraceError, match=f"was trained for {named}, not for {target}"):
            heads.open_head(str(tmp_path), on_hub)
    else:
        assert len(heads.head_notes(heads.open_head(str(tmp_path), on_hub), on_hub)) == (outcome == "noted")


def test_a_head_that_names_another_model_than_a_local_target_gets_a_note(lineup, tmp_path):
    config, tensors = tiny_heads.eagle3()
    named = {"speculators_config": {"verifier": {"name_or_path": "some/other-8B"}}}
    engine = decoding.load(target=lineup["target"], head=tiny_heads.write(tmp_path, config | named, tensors))
    assert any("was trained for some/other-8B" in note for note in engine.runners["target"].notes)


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_the_projections_pickle_may_hold_only_its_tensors(lineup, tmp_path):
    folder = shutil.copytree(lineup["pard"], tmp_path / "pard")
    cases = [(WritesAFile(tmp_path / "ran"), "Can't read warp_model.bin"), (torch.zeros(32, 8), r"found .* \[32, 8\]")]
    for weight, message in cases:
        torch.save({"target_proj.weight": weight}, folder / "warp_model.bin")
        with pytest.raises(DraftraceError, match=message):
            decoding.load(target=lineup["target"], pard=str(folder))
    assert not (tmp_path / "ran").exists()


def test_pard2_runs_as_pard_with_a_target_of_another_size(lineup, family):
    draft = decoding.load(target=family.target, pard=lineup["pard"]).runners["pard"]
    assert draft.target_layers == () and "target-independent mode: it was trained for a target of" in draft.notes[-1]
