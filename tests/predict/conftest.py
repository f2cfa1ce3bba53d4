import os

import pytest

from phasebake.predict.recipe import Recipe
from tests.support.cameras import number_in


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def at_frames(monkeypatch):
    """Do something as the model takes its nth frame. Gives the numbers that the frames showed."""

    def arrange(actions, each=lambda: None):
        numbers, prepare = [], Recipe.prepare

        def watched(self, image):
            numbers.append(number_in(image))
            each()
            actions.get(len(numbers), lambda: None)()
            return prepare(self, image)

        monkeypatch.setattr(Recipe, "prepare", watched)
        return numbers

    return arrange


@pytest.fixture
def started():
    """Gives back a server, and stops it after the test."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.stop()
