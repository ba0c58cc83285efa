"""Storage never changes a value or the order: tests of other files run here as they are, on other kinds of dataset."""

import itertools

import h5py
import numpy as np
import pytest
import shardfeed as sf
import test_loader
import test_ranks
import test_views
from servers import KEYS, Minio

BORROWED = {
    test_views: [
        "windows_then_transforms",
        "sequences_then_windows_then_transforms",
        "windows_of_windows_of_a_concatenation",
        "random_transforms_repeat_and_can_be_shared",
        "transforms_of_ragged_fields",
        "sequences_of_whole_episodes_split_at_random",
    ],
    test_ranks: [
        "the_ranks_together_see_each_sample_once",
        "one_global_batch_gives_the_same_steps_on_any_number_of_ranks",
        "a_resume_from_every_step_yields_exactly_the_rest",
        "a_run_that_is_stopped_after_every_step",
        "four_ranks_then_three_then_five",
    ],
    test_loader: ["kept_batches_hold_each_sample_once", "the_order_hangs_on_seed_and_epoch_alone"],
}
globals().update(
    {f"test_{name}": getattr(module, f"test_{name}") for module, names in BORROWED.items() for name in names}
)
wide = test_ranks.wide


def written(path, columns, storage_options=None, **options):
    with sf.Writer(path, storage_options=storage_options, **options) as writer:
        writer.add_batch(columns)
    return sf.Dataset(path, storage_options=storage_options)


def linked(path, columns, number):
    with h5py.File(f"{path}.h5", "w") as file:
        for name, values in columns.items():
            if not isinstance(values, np.ndarray):
                pytest.skip("ragged fields cannot be linked")
            chunks = (min(len(values), 1 + number % 5), *values.shape[1:])
            file.create_dataset(name, data=values, chunks=chunks, compression="gzip", shuffle=number % 2 == 1)
    return sf.convert(f"{path}.h5", path, link=True, quiet=True)


@pytest.fixture(scope="module", params=["compressed", "linked", "remote"])
def make(request, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp(request.param), itertools.count()
    if request.param == "remote":
        access = KEYS | {"endpoint": request.getfixturevalue("minio").endpoint}

    def write(columns, **options):
        number = next(numbers)
        if request.param == "linked":
            return linked(folder / f"{number}.sf", columns, number)
        if request.param == "compressed":
            return written(
                folder / f"{number}.sf",
                columns,
                compress=dict.fromkeys(columns, ["zstd", "lz4"][number % 2]),
                **options,
            )
        return written(
            f"s3://{Minio.BUCKET}/any/{number}.sf", columns, access, compress=[None, "zstd"][number % 2], **options
        )

    return write


@pytest.fixture(scope="module")
def dataset(make, columns):
    return make(columns, shard_size=20_000)
