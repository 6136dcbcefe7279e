import gc
import os
from functools import cache

import pytest
from hypothesis import settings

from dalsegno.spec import read_spec
from dalsegno.storage import store
from support import servers
from support.faulty_s3 import FaultyS3
from support.hub import Hub
from support.nodes import PretendNode

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """No test sees the developer's own service, state or cloud account."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("DALSEGNO_", "AWS_"))]:
            patch.delenv(name)
        patch.setenv("DALSEGNO_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield


@pytest.fixture(scope="session")
def starter(tmp_path_factory, _own_home):
    """`starter(method)` gives the specs that `dalsegno init` writes, by file name. Leave their data as it is."""

    @cache
    def write(method):
        from dalsegno.training.starters import write_starter

        return write_starter(method, tmp_path_factory.mktemp(method))

    return lambda method: {path.name: read_spec(path) for path in write(method)}


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture
def redis():
    with servers.Redis() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    with servers.SeaweedFs() as server:
        yield server


@pytest.fixture
def s3(seaweedfs, monkeypatch):
    """A new `s3://` prefix, with this process set up to reach it."""
    for name, value in seaweedfs.environment.items():
        monkeypatch.setenv(name, value)
    store._s3_client.cache_clear()
    yield seaweedfs.new_prefix()
    store._s3_client.cache_clear()


@pytest.fixture
def faulty_s3(monkeypatch, tmp_path):
    """A small S3 that fails on request, with this process set up to reach it."""
    with FaultyS3(tmp_path / "credentials") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        store._s3_client.cache_clear()
        yield server
    store._s3_client.cache_clear()


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the Hugging Face hub, with this process set up to reach it, and with no token."""
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN_PATH", os.devnull)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr("dalsegno.storage.hub.FIRST_WAIT", 0)
        yield server


@pytest.fixture
def node(api):
    return PretendNode(api)


@pytest.fixture
def running(api, node):
    """`running(*layers)` gives the ids of a new run and of its attempt, which is under way on `node`."""

    def start(*layers):
        run_id = api.submit(*layers)
        node.work().start(f"{run_id}-1")
        return run_id, f"{run_id}-1"

    return start


def pytest_configure():
    # Tests run side by side, and a pool of threads in each would spin as it waits for the cores that the others have.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # with torch and transformers loaded, a full collection takes a third of a second


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no process is left with one when the others are done."""
    longest = ("test_every_method.py", "test_speed.py", "test_fuzzing.py", "tests/service/")
    items.sort(key=lambda item: next((n for n, part in enumerate(longest) if part in item.nodeid), len(longest)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
