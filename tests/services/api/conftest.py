from contextlib import ExitStack

import pytest

from tests.services.api.serving import Api
from txhound.settings import load_settings


@pytest.fixture
def serve(tmp_path):
    """Starts an API with some settings, on SQLite unless they say otherwise."""
    with ExitStack() as running:

        def serve(tokens=None, **settings):
            loaded = load_settings(state_dir=tmp_path / "state", **settings)
            return running.enter_context(Api(loaded, tokens))

        yield serve


@pytest.fixture
def api(serve, any_database):
    return serve(api_database=any_database)
