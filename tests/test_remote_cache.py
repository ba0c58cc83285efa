"""The disk cache saves downloads, and whatever happens to it costs only time."""

import os
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import shardfeed as sf
from remote import COLUMNS, SIZE, STREAMED, check_epoch, key_of, one_epoch, write
from servers import Minio
from support import loader, python, same

pytestmark = pytest.mark.usefixtures("here")
RANK = """
    import sys, numpy as np, shardfeed as sf
    x = np.random.default_rng(0).integers(0, 256, (600, 40_000), "u1")
    dataset = sf.Dataset(sys.argv[1], cache="cache")
    loader = sf.Loader(dataset, 10, shuffle=True, io="pread", to="numpy", rank=int(sys.argv[2]), world_size=4)
    print(flush=True), sys.stdin.read()
    assert all((batch["x"] == x[batch["y"]]).all() for batch in loader)
"""


def pages():
    return sorted(path for path in Path("cache").glob("*/*") if path.name.isdigit())


def downloaded_by(proxy, dataset):
    """Indexing reads nothing ahead."""
    proxy.downloaded()
    same(dataset[:], COLUMNS)
    return proxy.downloaded()


def start_rank(url, rank):
    code = textwrap.dedent(RANK)
    return subprocess.Popen([sys.executable, "-c", code, url, str(rank)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_the_second_epoch_and_the_next_run_download_nothing(stored, proxy, shuffle):
    one_epoch(sf.Dataset(stored, cache="cache"), shuffle=shuffle)
    assert SIZE < proxy.downloaded() < 1.2 * SIZE
    one_epoch(sf.Dataset(stored, cache="cache"), shuffle=shuffle, seed=1, verify=True)
    assert proxy.downloaded() == 0


def test_half_a_cache_holds_the_same_half_for_good(stored, proxy):
    one_epoch(sf.Dataset(stored, cache="cache", cache_size=SIZE // 2))
    before = pages()
    assert 0.45 * SIZE < sum(page.stat().st_size for page in before) < 0.501 * SIZE
    one_epoch(dataset := sf.Dataset(stored, cache="cache", cache_size=SIZE // 2), seed=1)
    assert 0.45 * SIZE < downloaded_by(proxy, dataset) < 0.56 * SIZE and pages() == before


def test_four_ranks_download_the_data_once(stored, proxy):
    ranks = [start_rank(stored, rank) for rank in range(4)]
    assert all(rank.stdout.readline() for rank in ranks)
    proxy.delay = 0.03
    for rank in ranks:
        rank.stdin.close()
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert SIZE < proxy.downloaded() < 1.25 * SIZE


def test_a_rank_that_is_killed_while_it_downloads_holds_no_one_up(stored, proxy):
    asked = threading.Event()
    proxy.fault = lambda request: (asked.set(), "stall")[1] if request.reads_shard else None
    with start_rank(stored, 0) as rank:
        rank.stdin.close()
        assert asked.wait(60)
        rank.kill()
    proxy.fault = lambda request: None
    assert list(Path("cache").glob("*/*.part"))
    one_epoch(dataset := sf.Dataset(stored, cache="cache"))
    assert downloaded_by(proxy, dataset) == 0 and not list(Path("cache").glob("*/*.part"))


def flip(first, second):
    data = bytearray(first.read_bytes())
    data[70_001] ^= 1
    first.write_bytes(data)


def swap(first, second):
    first.rename("spare"), second.rename(first), Path("spare").rename(second)


DAMAGE = {
    "flipped": flip,
    "swapped": swap,
    "cut": lambda first, second: os.truncate(first, 5000),
    "zeros": lambda first, second: first.write_bytes(bytes(first.stat().st_size)),
    "deleted": lambda first, second: shutil.rmtree("cache"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_mended(stored, proxy, damage):
    dataset = sf.Dataset(stored, cache="cache")
    downloaded_by(proxy, dataset)
    DAMAGE[damage](*pages()[:2])
    assert downloaded_by(proxy, dataset) > 0
    downloaded_by(proxy, dataset)
    assert downloaded_by(proxy, dataset) == 0


def test_a_cache_that_is_deleted_again_and_again_during_an_epoch(stored):
    def batches():
        for batch in loader(sf.Dataset(stored, cache="cache"), 100, shuffle=True, memory="24MiB", **STREAMED):
            shutil.rmtree("cache", ignore_errors=True)
            yield batch

    check_epoch(batches())


def test_a_full_disk_and_a_cache_that_cannot_be_made(stored, proxy):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))\n"
    python(full + textwrap.dedent(RANK), stored, 0, input="")
    assert not list(Path("cache").glob("*/*")) and proxy.downloaded() < 6 * SIZE
    Path("file").touch()
    with pytest.warns(UserWarning, match="cannot use the cache"):
        assert sf.Dataset(stored, cache="file/cache")[3]["y"] == 3


def test_datasets_share_the_size_and_never_their_pages(stored, url, minio, proxy):
    write(url, {"x": COLUMNS["x"][:50]})
    same(sf.Dataset(url, cache="cache")[:]["x"], COLUMNS["x"][:50])
    for entry in minio.client().list_objects_v2(Bucket=Minio.BUCKET, Prefix=key_of(url))["Contents"]:
        if not entry["Key"].endswith(".shard"):
            copy = {"Key": entry["Key"].replace("d.sf", "forged.sf"), "CopySource": f"{Minio.BUCKET}/{entry['Key']}"}
            minio.client().copy_object(Bucket=Minio.BUCKET, **copy)
    with pytest.raises(sf.CorruptError, match="missing"):
        sf.Dataset(url.replace("d.sf", "forged.sf"), cache="cache")[0]
    before = pages()
    with pytest.warns(UserWarning, match="other datasets have .* Delete what is in it"):
        dataset = sf.Dataset(stored, cache="cache", cache_size="4MB")
    assert downloaded_by(proxy, dataset) > SIZE and pages() == before
