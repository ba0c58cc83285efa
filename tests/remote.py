"""Helpers for the tests of remote datasets."""

import itertools
from contextlib import contextmanager

import numpy as np
import shardfeed as sf
from servers import Minio
from support import joined, loader, same

COLUMNS = {"x": np.random.default_rng(0).integers(0, 256, (600, 40_000), "u1"), "y": np.arange(600)}
SIZE = COLUMNS["x"].nbytes
# Data this small would be downloaded once and kept, unless it is told otherwise.
STREAMED = {"io": "pread"}
IMPATIENT = {"timeout": 0.5, "retry_timeout": 1}


def write(path, columns, **options):
    with sf.Writer(path, **options) as writer:
        writer.add_batch(columns)


def key_of(url):
    return url.split("/", 3)[3]


def names_in(minio, url):
    found = minio.client().list_objects_v2(Bucket=Minio.BUCKET, Prefix=f"{key_of(url)}/").get("Contents", [])
    return sorted(each["Key"].removeprefix(f"{key_of(url)}/") for each in found)


def check_epoch(batches):
    found = joined(batches)
    same(found["x"], COLUMNS["x"][found["y"]])
    assert sorted(found["y"]) == list(range(600))


def one_epoch(dataset, **options):
    with loader(dataset, 20, **{"shuffle": True} | STREAMED | options) as feeder:
        check_epoch(feeder)


def every(nth, fault, chosen=lambda request: True):
    numbers = itertools.count(1)
    return lambda request: fault if chosen(request) and next(numbers) % nth == 0 else None


@contextmanager
def failing(proxy, fault):
    proxy.fault = fault
    try:
        yield
    finally:
        proxy.fault = lambda request: None
