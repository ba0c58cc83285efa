import itertools
import os
import uuid

import hypothesis
import numpy as np
import pytest
import remote
import shardfeed as sf
from servers import KEYS, Minio, Proxy
from shardfeed import _native

os.environ["HF_HUB_OFFLINE"] = "1"  # `datasets` only writes files here
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it looks for a newer version

# No test may find real credentials, or reach any host but this one.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_CONFIG_FILE": "/nowhere",
    "AWS_SHARED_CREDENTIALS_FILE": "/nowhere",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1,localhost",
}

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("cuda")]
    if marked:
        import torch

        for item in marked:
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Runs a test in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["mmap", "pread", "direct"])
def io(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["wide", "portable"])
def simd(request):
    _native.force_portable(request.param)
    yield
    _native.force_portable(False)


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    """Writes columns as a new dataset."""
    folder, numbers = tmp_path_factory.mktemp("made"), itertools.count()

    def write(columns, **options):
        path = folder / f"{next(numbers)}.sf"
        with sf.Writer(path, **options) as writer:
            writer.add_batch(columns)
        return sf.Dataset(path)

    return write


@pytest.fixture(scope="session")
def columns():
    return {"x": np.random.default_rng(0).random((1003, 5, 7), "f4"), "y": np.arange(1003)}


@pytest.fixture(scope="session")
def dataset(make, columns):
    return make(columns, shard_size=20_000)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not Minio.program():
        (pytest.fail if os.environ.get("SHARDFEED_NEEDS_MINIO") else pytest.skip)("MinIO is not installed")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def proxy(minio, monkeypatch):
    """The way to MinIO, which the environment names, with its keys."""
    with Proxy(minio.port) as running:
        for name, value in (KEYS | {"AWS_ENDPOINT_URL": running.endpoint}).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def url(proxy):
    """Where there is no dataset yet."""
    return f"s3://{Minio.BUCKET}/{uuid.uuid4().hex[:8]}/d.sf"


@pytest.fixture(scope="session")
def stored_once(minio):
    url = f"s3://{Minio.BUCKET}/public/shared.sf"
    remote.write(url, remote.COLUMNS, shard_size="6MiB", storage_options=KEYS | {"endpoint": minio.endpoint})
    minio.make_public("public/")
    return url


@pytest.fixture
def stored(stored_once, proxy):
    """The URL of a public dataset of `remote.COLUMNS`, which no test changes."""
    return stored_once
