import gc
import os
import shutil
import tempfile
import uuid

import pytest

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    # At Dask's own pace, watching itself takes an idle cluster a twentieth of a core.
    DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL="2s",
    DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL="500ms",
    ETL_POOL_KEY="only for tests",
    ETL_CACHE_DIR=os.path.join(tempfile.gettempdir(), f"etl-test-cache-{os.getuid()}"),  # noqa: PTH118
    ETL_OUTAGE_SECONDS="0",  # the tests of outages set their own
    HF_HUB_DISABLE_TELEMETRY="1",
    TRANSFORMERS_NO_ADVISORY_WARNINGS="1",
)

from hypothesis import settings

from etl.run.cluster import collect_garbage_less
from tests.slurm import running_slurm
from tests.support import EVERYTHING, Minio, needs, train_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
collect_garbage_less()


def pytest_collection_modifyitems(config, items):
    if not EVERYTHING:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("repetition")])
        items[:] = [item for item in items if not item.get_closest_marker("repetition")]


def pytest_collection_finish():
    """Imported modules never become garbage, so no collection needs to walk them."""
    gc.freeze()


@pytest.fixture(scope="session")
def client():
    """One small cluster for all tests. While it is the active client, sinks run on it."""
    from etl.run.cluster.connect import local_client

    with local_client(2, 2 * 2**30) as client:
        yield client


@pytest.fixture(scope="session")
def start_minio(tmp_path_factory):
    """A function that starts a real MinIO with keys of its own."""
    program = os.environ.get("MINIO_BIN") or shutil.which("minio")
    needs(program and os.access(program, os.X_OK), "MinIO is not installed (`make test` installs it with micromamba)")
    servers = []

    def start():
        servers.append(Minio(program, tmp_path_factory.mktemp("minio")))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def minio(start_minio):
    return start_minio()


@pytest.fixture
def bucket(minio):
    """The URL of a new bucket on the shared MinIO."""
    name = f"b{uuid.uuid4().hex[:12]}"
    minio.fs.mkdir(name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def slurm():
    """The environment that reaches a real Slurm."""
    with running_slurm() as environment:
        yield environment


@pytest.fixture(scope="session")
def gpt2():
    """GPT-2 as transformers loads it."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="session")
def small_tokenizer(tmp_path_factory):
    """The folder of a byte-level tokenizer that loads in an instant."""
    return train_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def small(small_tokenizer):
    """That tokenizer, resolved once, for `etl.tokenize` and `etl.count_tokens`."""
    from etl.text.tokens.tokenizer import load_tokenizer

    return load_tokenizer(small_tokenizer)


@pytest.fixture
def page():
    """A tab of a real Chromium."""
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    needs(program, "Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=quiet)
        yield browser.new_page()
        browser.close()
