import pytest

from tests.page.server import running
from tests.space.mocks import Scheduler, serving


@pytest.fixture(scope="package")
def scheduler():
    with serving(Scheduler()) as scheduler:
        yield scheduler


@pytest.fixture(scope="package")
def space(tmp_path_factory, family, scheduler):
    """The app under the real ZeroGPU wrapper. It would fail to start if it initialised CUDA."""
    home = tmp_path_factory.mktemp("space")
    (home / "cgroup").write_text("0::/space\n")
    environment = {
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": scheduler.url,
        "ZEROGPU_PROC_SELF_CGROUP_PATH": str(home / "cgroup"),
    }
    with running(home, family, **environment) as server:
        yield server
