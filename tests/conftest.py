import itertools
import os

import hypothesis
import numpy as np
import pytest
import shardfeed as sf
from shardfeed import _native

os.environ["HF_HUB_OFFLINE"] = "1"  # `datasets` only writes files here
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it looks for a newer version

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
