"""Conditional drop-token training."""

import contextlib
import errno
import itertools
import json
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from accelerate import Accelerator
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import decoding
from app.cli import main
from decoding import DraftraceError
from decoding.adapt.answers import write_answers
from decoding.adapt.cod import cod_shares, pack
from decoding.adapt.corpus import split
from decoding.adapt.full import FullStudent
from decoding.adapt.mask_only import MaskOnlyStudent
from decoding.adapt.muon import Muon
from decoding.adapt.recipe import Recipe
from decoding.adapt.train import adapt
from decoding.bench.prompts import Prompt
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner
from decoding.models.presets import Preset, save_preset
from decoding.runtime.adapter import Adapter
from decoding.runtime.context import Context
from decoding.runtime.devices import CPU
from decoding.runtime.weights import Shape
from tests import gguf_files, tiny

PROMPTS = [Prompt(f"Prompt {number}", "odd" if number % 2 else "even") for number in range(10)]


def test_each_depth_keeps_its_share_of_the_anchors_before():
    packing = pack(1001, 0, cod_shares(8, 0.7, 0.2), torch.Generator().manual_seed(0))
    kept = [set(packing.anchors[packing.depths == depth].tolist()) for depth in range(8)]
    assert list(map(len, kept)) == pytest.approx([1001, 700, 490, 343, 240, 200, 200, 200], abs=3)
    assert all(deeper <= shallower for shallower, deeper in itertools.pairwise(kept))


def test_a_mask_weighs_less_once_its_chain_has_a_wrong_prediction():
    packing = pack(8, 0, cod_shares(4, 1, 1))
    rows = list(zip(packing.anchors.tolist(), packing.depths.tolist(), strict=True))
    for scored, after_real_miss in (rows[8:], set()), (rows, {(4, 1), (4, 2)}):
        weights = packing.loss_weights(torch.tensor([row in [(0, 1), (2, 2), (4, 0)] for row in scored]))
        lighter = {row for row, weight in zip(scored, weights, strict=True) if weight < 1}
        assert lighter == {(0, 2), (0, 3), (2, 3)} | after_real_miss


@pytest.mark.parametrize("mode", ["adapter", "adapter-torch", "full"])
def test_a_packed_mask_has_the_logits_it_gets_at_inference(family, monkeypatch, mode):
    if mode == "adapter-torch":
        monkeypatch.setenv("DRAFTRACE_KERNEL", "torch")
    checkpoint = Checkpoint.open(family.pard)
    if mode == "full":
        student, runner = FullStudent(checkpoint, CPU, []), load_runner(checkpoint, CPU)
    else:
        student, adapter = MaskOnlyStudent(checkpoint, CPU, 4), tiny.random_adapter(Shape.of(checkpoint.config))
        student.load_state_dict({f"values.{index}": adapter.tensors[name] for index, name in enumerate(student.names)})
        runner = load_runner(checkpoint, CPU, adapter=adapter)

    @settings(max_examples=15)
    @given(
        st.lists(st.integers(0, 255), min_size=6, max_size=20), st.integers(0, 2), st.integers(2, 8), st.integers(0, 99)
    )
    def check(tokens, first, k, seed):
        packing = pack(len(tokens), first, cod_shares(k, 0.7, 0.2), torch.Generator().manual_seed(seed))
        packed = student.logits(torch.tensor(tokens), packing, first)
        assert packing.depths.max() > 0
        for logits, anchor, depth in zip(packed, packing.anchors[first:], packing.depths[first:], strict=True):
            with Context(runner) as context:
                expected = context.run(tokens[: anchor + 1], masks=int(depth), rows=1)[0]
            torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)

    check()


def test_an_adapter_leaves_real_tokens_alone(family):
    checkpoint = Checkpoint.open(family.draft)
    adapted = load_runner(checkpoint, CPU, adapter=tiny.random_adapter(Shape.of(checkpoint.config)))
    plain = Context(load_runner(checkpoint, CPU)).run([1, 2, 3])
    torch.testing.assert_close(Context(adapted).run([1, 2, 3], masks=2)[:3], plain)


def test_answers_written_together_equal_those_written_alone(engine, family):
    prompts, model = [[1, 2, 3, 4], [1, 2, 9], [1, 2, 3], [1, 2, 7, 7, 7]], tiny.reference(family.target)
    stop = tiny.generate(model, prompts[0], 4)[-1]
    answers = write_answers(engine.runners["target"], prompts, stop_ids={stop}, limit=12, temperature=0, seed=0)
    assert [tokens[start:] for tokens, start in answers] == [
        tiny.generate(model, p, 12, eos_token_id=stop) for p in prompts
    ]


def test_held_out_prompts_are_never_trained_on():
    training, held_out = split(PROMPTS * 2, Recipe(draft="x", answers=50))
    assert (len(training), len(held_out), set(training) & set(held_out)) == (50, 2, set())
    assert {prompt.category for prompt in held_out} == {"odd", "even"}


def train(family, out, progress=lambda *_: None, prompts=PROMPTS, **recipe):
    recipe = {"draft": family and family.draft, "k": 3, "steps": 6, "answer_tokens": 16, "temperature": 0} | recipe
    return adapt(prompts, Recipe(**recipe), out, Accelerator(cpu=True), save_every=2, progress=progress)


@pytest.mark.parametrize(
    "recipe", [{"learning_rate": 0.03}, {"full": True, "learning_rate": 0.01}], ids=["adapter", "full"]
)
def test_training_teaches_the_masks(tmp_path, family, recipe):
    def race(out):
        engine = decoding.load(target=family.draft, draft=family.draft, pard=str(out))
        traces = [engine.race(prompt.text, methods="baseline,pard", pard_k=3, max_new_tokens=16) for prompt in PROMPTS]
        assert all(trace.lane("pard").summary.identical for trace in traces)
        return sum(len(trace.lane("pard").rounds) for trace in traces)

    train(family, tmp_path / "before", **(recipe | {"steps": 1, "learning_rate": 1e-9}))
    score = train(family, tmp_path / "after", steps=40, batch=3, **recipe)
    assert race(tmp_path / "after") < 0.85 * race(tmp_path / "before")
    assert len(score.agreement) == 3
    if "full" in recipe:
        config = json.loads((tmp_path / "after" / "config.json").read_text())
        assert (config["pard_token"], config["spd_type"], config["vocab_size"]) == (tiny.MASK, "pard", tiny.VOCABULARY)
    else:
        assert score.agreement[0] == 1  # position 1 is the draft itself, here the target too


@pytest.mark.parametrize("full", [False, True])
def test_the_tokens_counted_without_cod_are_those_of_a_run_without_it(tmp_path, family, full):
    cod, whole = (train(family, tmp_path / f"out{ratio}", steps=2, ratio=ratio, full=full).cost for ratio in (0, 1))
    assert cod.packed_tokens < cod.undropped_tokens == whole.packed_tokens == whole.undropped_tokens
    assert (cod.steps, cod.seconds > 0) == (2, True)


@pytest.mark.parametrize("moment", ["between steps", "writing a checkpoint"])
def test_an_interrupted_run_resumes_to_the_same_adapter(tmp_path, family, monkeypatch, moment):
    def interrupt(label, done, total):
        if label.startswith("Training") and done == 5:
            if moment == "between steps":
                raise KeyboardInterrupt
            monkeypatch.setattr(torch, "save", half_written)

    def half_written(state, path):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    train(family, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(family, tmp_path / "resumed", interrupt)
    monkeypatch.undo()
    reports = []
    train(family, tmp_path / "resumed", lambda label, done, total: reports.append((label, done)))
    assert reports[0] == ("Training", 4)
    torch.testing.assert_close(load_file(tmp_path / "resumed"), load_file(tmp_path / "whole"), atol=0, rtol=0)


def steps_reported(family, out, **recipe):
    steps = []
    train(family, out, lambda label, done, total: steps.append((label.partition(",")[0], done)), **recipe)
    return [done for label, done in steps if label == "Training"], {label for label, _ in steps}


def stored_prompts(work):
    return [tokens[:length] for path in work.glob("*/0*.json") for tokens, length in json.loads(path.read_text())]


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("full", [False, True], ids=["adapter", "full"])
def test_a_full_disk_gives_a_message_and_keeps_the_last_checkpoint(tmp_path, family, monkeypatch, full):
    save = torch.save

    def fill(label, done, total):
        if label.startswith("Training") and done == 5:
            monkeypatch.setattr(torch, "save", lambda state, path: save(state, "/dev/full"))

    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    with pytest.raises(DraftraceError, match=r"Can't write .*step-0000006: .*step-0000004 is kept"):
        train(family, tmp_path / "out", fill, full=full)
    monkeypatch.undo()
    assert not list((tmp_path / "out.work").glob(".*.part"))
    assert steps_reported(family, tmp_path / "out", full=full)[0] == [4, 5, 6]


def test_a_result_that_cannot_be_written_leaves_the_earlier_one(tmp_path, family, monkeypatch):
    def no_room(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    train(family, tmp_path / "out", full=True, steps=2, learning_rate=0.01)
    before = (tmp_path / "out" / "model.safetensors").read_bytes()
    monkeypatch.setattr("transformers.PreTrainedTokenizerBase.save_pretrained", no_room)
    with pytest.raises(DraftraceError, match=r"No space left on device\. The training is kept"):
        train(family, tmp_path / "out", full=True, learning_rate=0.01)
    assert (tmp_path / "out" / "model.safetensors").read_bytes() == before


def flip_a_bit(path):
    """In a tensor's data, where torch.load wouldn't notice."""
    data = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as file:
        data[data.index(file.read(next(name for name in file.namelist() if name.endswith("data/1"))))] ^= 1
    path.write_bytes(data)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, family):
    train(family, (folder := tmp_path_factory.mktemp("finished")) / "out", temperature=0.5)
    return folder


@pytest.mark.parametrize(
    ("files", "damage", "resumed_at", "warning"),
    [
        ("step-0000006/optimizer.bin", truncate, 4, "step-0000006 is damaged, so training resumes from step 4"),
        ("step-0000006/pytorch_model.bin", flip_a_bit, 4, "resumes from step 4"),
        ("step-0000006/optimizer.bin", Path.unlink, 4, "resumes from step 4"),
        ("step-*/optimizer.bin", truncate, 0, "resumes from step 0"),
        ("step-*/random_states_0.pkl", truncate, 6, None),
        ("*/0000000.json", truncate, 6, None),
        ("training/0000000.json", lambda path: path.write_text("[]"), 6, None),
        ("training/0000000.json", lambda path: path.write_text("[1, 2, 3, 4, 5, 6, 7, 8]"), 6, None),
        (".job", truncate, 6, None),
    ],
)
def test_a_damaged_file_is_made_again(tmp_path, family, finished_run, files, damage, resumed_at, warning):
    work = shutil.copytree(finished_run / "out.work", tmp_path / "out.work")
    assert [damage(path) for path in list(work.glob(files))]
    with pytest.warns(match=warning) if warning else contextlib.nullcontext():
        steps, labels = steps_reported(family, tmp_path / "out", temperature=0.5)
    assert (steps[0], "Writing training answers" in labels) == (resumed_at, files.endswith(".json"))
    assert (tmp_path / "out").read_bytes() == (finished_run / "out").read_bytes()
    assert sorted(path.name for path in work.glob("step-*")) == ["step-0000004", "step-0000006"]
    for name in (".job", "training/0000000.json", "held-out/0000000.json"):
        assert (work / name).read_bytes() == (finished_run / "out.work" / name).read_bytes()


def test_running_out_of_memory_while_resuming_keeps_the_checkpoints(tmp_path, family, finished_run, monkeypatch):
    work = shutil.copytree(finished_run / "out.work", tmp_path / "out.work")
    monkeypatch.setattr(Accelerator, "load_state", mock.Mock(side_effect=RuntimeError("CUDA out of memory")))
    with pytest.raises(DraftraceError, match=r"Can't resume from .*: CUDA out of memory"):
        train(family, tmp_path / "out", temperature=0.5)
    assert sorted(path.name for path in work.glob("step-*")) == ["step-0000004", "step-0000006"]


@pytest.fixture
def stored_run(tmp_path, family, monkeypatch):
    """A run of version 0.1, stopped after step 5 of 6 with a checkpoint at step 4."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(family.draft, "draft")
    shutil.copytree(tiny.FIXTURES / "training-v1.work", "out.work")
    return {"draft": "draft", "rank": 2, "temperature": 0.5}


def test_a_run_of_the_first_release_resumes_with_its_weights_and_momentum(tmp_path, family, stored_run):
    stored = torch.load(tmp_path / "out.work" / "checkpoint.pt")
    train(family, tmp_path / "out", **stored_run, steps=4)
    names = MaskOnlyStudent(Checkpoint.open("draft"), CPU, 2).names
    expected = {name: stored["student"][f"values.{index}"].bfloat16() for index, name in enumerate(names)}
    torch.testing.assert_close(load_file(tmp_path / "out"), expected, atol=0, rtol=0)

    momenta = []

    def spy(self, closure=None):
        momenta.append([self.state[value]["momentum"].clone() for value in self.param_groups[0]["params"]])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Muon, "step", spy)
        steps, labels = steps_reported(family, tmp_path / "out", **stored_run)
    assert (steps, labels) == ([4, 5, 6], {"Training", "Scoring on held-out prompts"})  # no answer is written again
    torch.testing.assert_close(momenta[0], [state["momentum"] for state in stored["optimizer"]["state"].values()])


def test_a_run_of_the_first_release_with_a_truncated_checkpoint_keeps_its_answers(tmp_path, family, stored_run):
    truncate(tmp_path / "out.work" / "checkpoint.pt")
    with pytest.warns(match=r"checkpoint\.pt is damaged, so training resumes from step 0"):
        steps, labels = steps_reported(family, tmp_path / "out", **stored_run)
    assert (steps, labels) == (list(range(7)), {"Training", "Scoring on held-out prompts"})


def test_a_run_of_the_second_release_resumes_to_the_adapter_that_it_gave(tmp_path, family, monkeypatch, capsys):
    """It was stopped after step 5 of 6. Its prompts include conversations, a duplicate and a row's own sampling."""
    monkeypatch.chdir(shutil.copytree(tiny.FIXTURES / "training-v2", tmp_path / "run"))
    shutil.copytree(family.draft, "draft")
    monkeypatch.setattr("decoding.adapt.corpus.write_answers", None)  # no answer may be generated again
    step, steps = Muon.step, []
    monkeypatch.setattr(Muon, "step", lambda self, closure=None: steps.append(step(self)))
    flags = "--draft draft --k 3 --steps 6 --answer-tokens 16 --rank 2 --out out"
    assert not main(["adapt", "prompts.jsonl", *flags.split()])
    assert len(steps) == 2 and "Wrote out" in "".join(capsys.readouterr())
    torch.testing.assert_close(load_file("out"), load_file("finished.safetensors"), atol=1e-4, rtol=1e-2)


def test_a_conversation_is_answered_with_all_its_messages(tmp_path, family):
    prompts = [
        Prompt([{"role": "system", "content": f"Rule {n}"}, {"role": "user", "content": "Go"}]) for n in range(5)
    ]
    train(family, tmp_path / "out", prompts=prompts, steps=1)
    asked = sorted(map(tiny.byte_tokenizer().decode, stored_prompts(tmp_path / "out.work")))
    assert asked == [f"Q: Rule {n}\nQ: Go\nA:" for n in range(5)]


@pytest.mark.parametrize("thinking", [False, True])
def test_requests_get_the_ids_of_a_race(tmp_path, thinking):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.chat_template = (
        "{{ tools | tojson if tools }}{% for m in messages %}{{ m | tojson }}{% endfor %}"
        "{{ 'A:' if add_generation_prompt }}{{ '<think>' if enable_thinking }}"
    )
    draft = tiny.save(tiny.random_model(), tmp_path / "draft", tokenizer=tokenizer)
    question = {"role": "user", "content": "High tide?"}
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {}}}]
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"type": "function", "function": {"name": "tide", "arguments": {}}}],
    }
    steps = [question, call, {"role": "tool", "content": "14:05"}]
    requests = [
        {"messages": [question]},
        {"messages": steps, "tools": tools},
        {"messages": [question], "chat_template_kwargs": {"enable_thinking": not thinking}},
        {"prompt": "Raw text"},
    ]
    recipe = {"draft": draft, "thinking": thinking, "steps": 1, "prompts": list(map(Prompt, requests))}
    train(None, tmp_path / "out", **recipe)

    def template(messages, **options):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]

    expected = [
        template([question], enable_thinking=thinking),
        template(steps, tools=tools, enable_thinking=thinking),
        template([question], enable_thinking=not thinking),
        tokenizer("Raw text")["input_ids"],
    ]
    assert sorted(stored_prompts(tmp_path / "out.work")) == sorted(expected)
    engine = decoding.load(target=draft)
    assert [engine.check(request, thinking=thinking)[0] for request in requests] == expected
    with pytest.raises(DraftraceError, match="a run with other thinking"):
        train(None, tmp_path / "out", **(recipe | {"thinking": not thinking}))


@pytest.mark.parametrize("source", ["gguf", "preset"])
def test_a_quantised_model_writes_the_answers(tmp_path, family, monkeypatch, source):
    monkeypatch.setenv("DRAFTRACE_HOME", str(tmp_path))
    model, name = gguf_files.random_model(), str(tmp_path / "big.gguf")
    quantised = gguf_files.write(model, name, lambda key: "Q8_0" if "embed" in key or "head" in key else "Q4_0")
    if source == "preset":
        save_preset(Preset(target=tiny.save(model, tmp_path / "big", torch.float32), quant="q4_0"), name := "mine")
    writers = []

    def load(*arguments, **options):
        writers.append(load_runner(*arguments, **options))
        return writers[-1]

    monkeypatch.setattr("decoding.adapt.corpus.load_runner", load)
    train(family, tmp_path / "out", answers_from=name, steps=1, answer_tokens=4)
    assert [writer.weight_type for writer in writers] == ["Q4_0", "Q4_0"]
    for tokens, length in json.loads((tmp_path / "out.work" / "held-out" / "0000000.json").read_text()):
        assert tokens[length:] == tiny.generate(quantised, tokens[:length], 4)


@pytest.mark.parametrize("full", [False, True], ids=["adapter", "full"])
def test_a_gguf_draft_can_be_trained_and_raced(tmp_path, full):
    gguf_files.write(gguf_files.random_model(), draft := str(tmp_path / "small.gguf"))
    train(None, tmp_path / "out", draft=draft, full=full, steps=1, answer_tokens=4)
    engine = decoding.load(target=draft, draft=draft, pard=str(tmp_path / "out"))
    assert engine.race("Prompt", methods="baseline,pard", max_new_tokens=8).lane("pard").summary.identical


def test_a_long_prompt_is_answered_alone_and_trains_an_adapter(tmp_path, family):
    prompts = [*PROMPTS, Prompt("x" * 6200, "even")]
    train(family, tmp_path / "out", prompts=prompts, steps=1, batch=9, answer_tokens=4)
    batches = [json.loads(path.read_text()) for path in (tmp_path / "out.work").glob("*/0*.json")]
    assert [len(batch) for batch in batches if any(length > 6200 for _, length in batch)] == [1]
    assert len(stored_prompts(tmp_path / "out.work")) == 11 and len(batches) <= 4


@pytest.mark.parametrize(("full", "length", "limit"), [(False, 9000, 8192), (True, 7000, 6144)])
def test_a_prompt_that_is_too_long_is_refused_before_any_work(tmp_path, family, full, length, limit):
    prompts = [*PROMPTS, Prompt("x" * length, place="a.txt, line 11")]
    with pytest.raises(DraftraceError, match=rf"a\.txt, line 11: .* take {length + 22} tokens; .* allows {limit}"):
        train(family, tmp_path / "out", prompts=prompts, full=full)
    assert not list(tmp_path.iterdir())


def test_an_adapter_for_another_model_of_the_same_shape_is_noted(tmp_path, family):
    def notes(draft, adapter):
        return " ".join(decoding.load(target=family.target, draft=str(draft), pard=str(adapter)).runners["pard"].notes)

    train(family, tmp_path / "out", steps=1)
    assert "trained for" not in notes(shutil.copytree(family.draft, tmp_path / "moved"), tmp_path / "out")
    assert f"trained for other weights, those of {family.draft}" in notes(family.target, tmp_path / "out")
    assert "The adapter was trained for" in notes(family.draft, tiny.FIXTURES / "adapter-v1.safetensors")


def test_training_continues_from_an_adapter(tmp_path, family):
    first = str(tmp_path / "first")
    train(family, tmp_path / "first", rank=4)
    train(family, tmp_path / "second", rank=4, start_from=first, learning_rate=1e-9)
    torch.testing.assert_close(load_file(tmp_path / "second"), load_file(first), atol=1e-6, rtol=0)
    Adapter({"mask": torch.zeros(3)}, {"base_model": "other/model", "rank": 16}).save(tmp_path / "other")
    for recipe, message in [
        ({"rank": 8}, "continue with --rank 4"),
        ({"start_from": str(tmp_path / "other")}, "doesn't fit"),
        ({"full": True}, "give the earlier result as --draft"),
        ({"start_from": first + "-missing"}, "Can't read the adapter"),
    ]:
        with pytest.raises(DraftraceError, match=message):
            train(family, tmp_path / "third", **({"start_from": first} | recipe))


def test_other_work_is_never_overwritten(tmp_path, family):
    train(family, tmp_path / "adapter")
    with pytest.raises(DraftraceError, match="a run with other k"):
        train(family, tmp_path / "adapter", k=4)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(DraftraceError, match="exists already"):
        train(family, tmp_path / "notes")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a Draftrace adapter"),
        ({"format_version": 3}, "version 3 adapter; update"),
        ({"format_version": 1, "rank": 4, "base_model": "other/model"}, "trained for other/model and doesn't fit"),
    ],
)
def test_a_wrong_adapter_is_refused(tmp_path, family, metadata, message):
    path = tmp_path / "adapter.safetensors"
    save_file({"mask": torch.zeros(3)}, path, metadata and {"draftrace_adapter": json.dumps(metadata)})
    with pytest.raises(DraftraceError, match=message):
        decoding.load(target=family.target, draft=family.draft, pard=str(path))


def test_a_stored_version_1_adapter_opens_whole(family):
    path = tiny.FIXTURES / "adapter-v1.safetensors"
    adapter = Adapter.load(path)
    assert (adapter.header["format_version"], adapter.header["rank"], len(adapter.tensors)) == (1, 4, 17)
    torch.testing.assert_close(adapter.mask[:3].float(), torch.tensor([1.0, 2.0, 3.0]))
    trace = decoding.load(target=family.target, draft=family.draft, pard=str(path)).race("stored", max_new_tokens=8)
    assert (trace.lane("pard").summary.identical, trace.environment.models["pard"].adapter) == (True, path.name)
