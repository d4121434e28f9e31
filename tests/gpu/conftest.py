import pytest

from tests import tiny

SIZES = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "initializer_range": 0.05}


@pytest.fixture(autouse=True)
def on_the_gpu(monkeypatch):
    monkeypatch.setenv("DRAFTRACE_DEVICE", "cuda")


@pytest.fixture(scope="package")
def family(tmp_path_factory):
    return tiny.make_family(tmp_path_factory.mktemp("gpu"), "qwen3", **SIZES)
