import contextlib

import pytest
from router_rig import Rig
from servers import Fleet


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a random Llama of 3 layers and 8 heads. Tests must not change it."""
    import checkpoints  # Importing torch takes seconds, which many tests can do without.

    return checkpoints.write(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    """A folder with a model that recites tool_scripts.SCRIPTS. Tests must not change it."""
    import scripted
    import tool_scripts

    return scripted.write(tmp_path_factory.mktemp("scripted"), tool_scripts.SCRIPTS)


@pytest.fixture(scope="session")
def agent_models(tmp_path_factory):
    """The folders of clients_rig's models, by their served names. Tests must not change them."""
    import clients_rig

    return clients_rig.write_models(tmp_path_factory.mktemp)


def _fleet(folder, model):
    fleet = Fleet(folder, model)
    yield fleet
    fleet.close()
    for server in fleet.servers:
        print(f"--- {server.log_path.name}\n{server.log()[-5000:]}")
        assert "Sanitizer" not in server.log() and "runtime error" not in server.log()


@pytest.fixture
def fleet(tmp_path, tiny_model):
    yield from _fleet(tmp_path, tiny_model)


@pytest.fixture(scope="module")
def module_fleet(tmp_path_factory, tiny_model):
    yield from _fleet(tmp_path_factory.mktemp("fleet"), tiny_model)


@pytest.fixture
def rig(tmp_path):
    with contextlib.closing(Rig(tmp_path)) as rig:
        yield rig
