"""The fixed-shape path that CUDA graphs replay, on the CPU and the meta device."""

import numpy as np
import pytest
import torch

from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_weights
from decoding.runtime.context import Context
from decoding.runtime.cpu.kernels import Linear
from decoding.runtime.cuda.graphs import GraphRunner
from decoding.runtime.devices import CPU
from decoding.runtime.runner import Step
from decoding.runtime.torch_runner import TorchRunner
from scripts import measure_gpu
from tests import doubles, tiny


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return Checkpoint.open(tiny.save(tiny.random_model("qwen3", head_dim=8), tmp_path_factory.mktemp("qwen3")))


def make(kind, checkpoint, device=CPU):
    weights = load_weights(checkpoint, device, kernel=Linear)
    return kind(weights, tiny.random_adapter(weights.shape))


def exercise(runner):
    with Context(runner) as context:
        logits = [context.run(range(5, 45)), context.run([7]), context.run([8, 9, 10], rows=1)]
        logits.append(context.run([1, 2, 3, 4, 5], parents=[43, 43, 44, 45, 45]))
        context.keep(44, [45, 48])
        logits += [context.run([6, 7], masks=size, rows=size + 1) for size in (1, 6, 7)]
        context.run([3] * 500, rows=0)
        return torch.cat([*logits, context.run([4, 5])])


def test_padded_steps_give_the_plain_steps_logits(checkpoint):
    padded = make(GraphRunner, checkpoint)
    padded.cache[:, :, :, 1:] = torch.nan  # nothing may read a slot that it wasn't given
    list(padded.prepare(64, 100)), list(padded.prepare(8, 600))
    replayed = set()
    for key, bucket in padded.buckets.items():
        bucket.replay = lambda key=key, replay=bucket.replay: replayed.add(key) or replay()
    torch.testing.assert_close(exercise(padded), exercise(make(TorchRunner, checkpoint)), atol=1e-4, rtol=0)
    assert replayed == {
        (512, 64, False),
        (512, 1, False),
        (512, 8, False),
        (512, 8, True),
        (512, 16, True),
        (1024, 8, False),
    }


@pytest.mark.parametrize("masks", [0, 2])
def test_a_step_reads_no_tensor_value_on_the_host(checkpoint, masks):
    runner = make(GraphRunner, checkpoint, torch.device("meta"))
    runner.graphs = False  # checking a graph does read values
    list(runner.prepare(8, 100))
    order = np.arange(3)
    logits = runner.run(Step(order, order, order + 1, order, order[:, None] >= order, masks, 3))
    assert (logits.device.type, logits.shape) == ("meta", (3, tiny.VOCABULARY))


def fails(compute):
    raise RuntimeError("operation not permitted when stream is capturing")


def goes_stale(compute):
    logits = compute()
    return lambda: logits


@pytest.mark.parametrize(("capture", "cause"), [(fails, "not permitted"), (goes_stale, "differ from the eager")])
def test_a_bad_graph_falls_back_to_eager_and_says_so(engine, checkpoint, capture, cause):
    runner = make(GraphRunner, checkpoint)
    runner.capture = capture
    fallen = type(engine)(engine.lineup, engine.runners | {"target": runner})
    trace = fallen.race("graphs", max_new_tokens=12)
    assert [cause in note and "run eagerly" in note for note in trace.environment.notes] == [True]
    assert trace.lanes[0].token_ids == tiny.generate(tiny.reference(checkpoint.folder), trace.prompt_ids, 12)


def test_a_race_on_padded_steps(checkpoint):
    target, draft = make(GraphRunner, checkpoint), make(GraphRunner, checkpoint)
    list(target.prepare(8, 100)), list(draft.prepare(16, 100))
    expected = tiny.generate(tiny.reference(checkpoint.folder), doubles.PROMPT, 30, eos_token_id=tiny.END)
    assert [lane.token_ids for lane in doubles.race(target, draft, max_new_tokens=30).lanes] == [expected] * 4


def test_the_gpu_measurement_runs(capsys):
    sizes = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    measure_gpu.measure(measure_gpu.random_runner(sizes, CPU), measure_gpu.random_runner(sizes, CPU))
    assert "of its drafting overlaps" in capsys.readouterr().out
