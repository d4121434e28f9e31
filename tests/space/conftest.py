import pytest

from tests.page.server import running
from tests.space.mocks import Scheduler, serving


@pytest.fixture(scope="package")
def scheduler():
    with serving(Scheduler()) as scheduler:
        yield scheduler


@pytest.fixture(scope="package")
def zero_gpu(tmp_path_factory, family, scheduler):
    """Starts the app under the real ZeroGPU wrapper. It would fail to start if it initialised CUDA."""

    def start(**options):
        home = tmp_path_factory.mktemp("space")
        (home / "cgroup").write_text("0::/space\n")
        environment = {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": scheduler.url,
            "ZEROGPU_PROC_SELF_CGROUP_PATH": str(home / "cgroup"),
            "ZEROGPU_OFFLOAD_DIR": str(home / "packed"),
            "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(home / "nothing"),
        }
        return running(home, family, **environment | options)

    return start


@pytest.fixture(scope="package")
def space(zero_gpu):
    with zero_gpu() as server:
        yield server
