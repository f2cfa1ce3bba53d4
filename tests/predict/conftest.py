import os

import pytest

from tests.support.cameras import number_in
from tests.support.model_runs import after_each_run


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def at_frames(monkeypatch):
    """Do something as the model runs its nth frame. Gives the numbers that the frames showed."""

    def arrange(actions, each=lambda: None):
        numbers = []

        def watch(_graph, images, _outputs):
            numbers.append(number_in(images[0]))
            each()
            actions.get(len(numbers), lambda: None)()

        after_each_run(monkeypatch, watch)
        return numbers

    return arrange


@pytest.fixture
def started():
    """Gives back a server, and stops it after the test."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.stop()
