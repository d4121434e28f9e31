"""`adapt --projection`: PARD-2's projection on top of a PARD checkpoint or an adapter."""

import pytest
import torch

import decoding
from app.cli import main
from decoding import DraftraceError, Request
from decoding.adapt.answers import write_answers
from decoding.adapt.cod import pack
from decoding.adapt.features import TargetFeatures
from decoding.adapt.recipe import Recipe
from decoding.adapt.score import score
from decoding.adapt.train import adapt
from decoding.bench.prompts import Prompt
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner
from decoding.processes import start_accelerator
from decoding.runtime.adapter import Adapter
from decoding.runtime.context import Context
from decoding.runtime.devices import CPU
from decoding.runtime.weights import Shape
from tests import tiny, tiny_heads

PROMPTS = tiny.byte_tokenizer().batch_decode(tiny_heads.grammar(40, 4, seed=1000, back=1))


@pytest.fixture(scope="module")
def grammar(tmp_path_factory):
    return tiny.save(tiny_heads.grammar_model(back=1), tmp_path_factory.mktemp("grammar"))


def train(out, **recipe):
    prompts = [Prompt(Request.of(text), "all") for text in PROMPTS]
    with start_accelerator() as accelerator:
        return adapt(prompts, Recipe(projection=True, **recipe), out, accelerator, warn=lambda note: None)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["checkpoint", "adapter"])
def test_the_projection_helps_and_a_race_gets_what_was_scored(grammar, tmp_path, base, monkeypatch):
    stranger, out = tiny.random_model(seed=9, num_hidden_layers=1, initializer_range=0.05), tmp_path / "out"
    models = {"draft": tiny.save(stranger, tmp_path / "draft", pard_token=tiny.MASK)}  # it knows no grammar
    if base == "adapter":
        out, models["start_from"] = tmp_path / "out.safetensors", str(tmp_path / "adapter.safetensors")
        tiny.random_adapter(Shape.of(Checkpoint.open(models["draft"]).config)).save(tmp_path / "adapter.safetensors")
    options = {"k": 2, "ratio": 0.1, "min_ratio": 0, "steps": 200, "learning_rate": 0.05, "raw": True}
    options |= {"answer_tokens": 10, "temperature": 0}
    scored = []

    def noting_score(student, answers, k):
        scored.append((answers, student.logits(*packed(answers[0])).detach()))
        return score(student, answers, k)

    monkeypatch.setattr("decoding.adapt.train.score", noting_score)
    result = train(out, target=grammar, **models, **options)
    assert result.tokens_per_pass > 1.5 > 1.2 > result.without_projection

    engine = decoding.load(target=grammar, draft=models["draft"], pard=str(out))
    (answer, *_), logits = scored[0]
    text, pard = answer.tokens[: answer.prompt_length], engine.runners["pard"]
    with Context(engine.runners["target"], layers=pard.target_layers) as target, Context(pard) as draft:
        draft.target = target
        target.prefill(text[:-1])
        raced, trained = draft.run(text, masks=1, rows=2), logits[[0, len(answer.tokens) - len(text) + 1]]
    assert (raced - trained).norm() < 0.02 * trained.norm()  # the file holds bf16
    trace = engine.race("Hello", methods="baseline,speculative,pard", max_new_tokens=8)
    assert [lane.label for lane in trace.lanes] == ["Baseline", "Speculative", "PARD-2"]
    assert len({tuple(lane.token_ids) for lane in trace.lanes}) == 1


def packed(answer):
    first = answer.prompt_length - 1
    return torch.tensor(answer.tokens), pack(len(answer.tokens), first, [1.0]), first


@pytest.mark.slow
def test_the_command_reports_the_change_and_resumes(family, tmp_path, capsys):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS[:5]))
    flags = "--draft", family.pard, "--target", family.target, "--projection", "--answer-tokens", "6"
    for steps in "2", "3":
        assert main(["adapt", str(tmp_path / "prompts.txt"), *flags, "--steps", steps, "--out", f"{tmp_path}/out"]) == 0
        assert "Without the projection it is" in capsys.readouterr().out


def test_features_kept_while_answering_are_those_of_a_pass_over_the_text(family, tmp_path):
    target = Checkpoint.open(family.target)
    kept, computed = (TargetFeatures(target, CPU, tmp_path / name) for name in ("kept", "computed"))
    prompts = [[1, 2, 3, 4, 5], [1, 2, 3], [1, 2, 9, 8]]
    options = {"limit": 6, "temperature": 0, "seed": 0}
    runner = load_runner(target, CPU)
    stop_ids = frozenset(write_answers(runner, prompts[:1], stop_ids=frozenset(), **options)[0].tokens[6:7])
    answers = write_answers(runner, prompts, stop_ids=stop_ids, features=kept, **options)
    assert len({len(tokens) - first for tokens, first in answers}) > 1  # one ends while the others go on
    assert len(list((tmp_path / "kept").iterdir())) == 3
    for tokens, _ in answers:
        torch.testing.assert_close(kept(tokens), computed(tokens), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("models", "message"),
    [({"draft": "pard"}, "needs --target"), ({"draft": "draft", "target": "target"}, "builds on PARD")],
)
def test_it_needs_a_target_and_a_pard_draft(family, tmp_path, models, message):
    with pytest.raises(DraftraceError, match=message):
        train(tmp_path / "out", **{flag: getattr(family, role) for flag, role in models.items()})
    assert not list(tmp_path.iterdir())


def test_only_an_adapter_with_a_projection_needs_the_newer_format(tmp_path):
    plain = tiny.random_adapter(Shape(1, 8, 8, 1, 1, 8, 16))
    for version, projection in (1, {}), (2, {"target_proj.weight": torch.ones(8, 4)}):
        Adapter(plain.tensors, plain.header, projection).save(tmp_path / "adapter.safetensors")
        loaded = Adapter.load(tmp_path / "adapter.safetensors")
        assert (loaded.header["format_version"], loaded.projection.keys()) == (version, projection.keys())
        assert loaded.tensors.keys() == plain.tensors.keys()
