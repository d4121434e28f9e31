import pytest

from tests.browser import chromium
from tests.page.server import race, running


@pytest.fixture(scope="package")
def server(tmp_path_factory, family):
    """The local page, with the tiny models loaded."""
    with running(tmp_path_factory.mktemp("home"), family) as server:
        race(server, "Wait for the models", max_new_tokens=1)
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
