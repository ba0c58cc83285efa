"""Writing to MinIO: whole or not at all, resumable, and by one writer."""

import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
from remote import COLUMNS, IMPATIENT, every, failing, names_in, write
from servers import KEYS, Minio, answer
from shardfeed._storage.marker import RemoteMarker
from support import cli, command, hdf5, path_of, same

pytestmark = pytest.mark.usefixtures("here")
SMALL = {"x": np.arange(4000, dtype="f4").reshape(40, 100), "y": np.arange(40)}


def is_tidy(minio, url):
    names = {"manifest.json", *sf.Dataset(url)._view.stores[0].file_names()}
    uploads = minio.client().list_multipart_uploads(Bucket=Minio.BUCKET).get("Uploads", [])
    return set(names_in(minio, url)) == names and not [each for each in uploads if each["Key"] in url]


def shards_sent(proxy):
    requests, proxy.requests = proxy.requests, []
    return sum(request.method == "PUT" and request.path.endswith(".shard") for request in requests)


def is_commit(request):
    return request.method == "PUT" and request.path.endswith("manifest.json")


@pytest.fixture
def no_queue(monkeypatch):
    """As if each writer had been thought dead."""
    monkeypatch.setattr(RemoteMarker, "acquire", lambda self, wait: True)


def test_convert_append_add_and_overwrite(minio, proxy, url):
    hdf5("a.h5", SMALL)
    cli("convert", "a.h5", "-o", url, "--compress", "zstd", "--shard-size", "5000")
    [commit] = filter(is_commit, proxy.requests)
    assert commit.headers["if-none-match"] == "*" and shards_sent(proxy) == 4
    assert "up to date" in cli("convert", "a.h5", "-o", url, "--compress", "zstd").stderr
    write(url, SMALL, append=True)
    assert "if-match" in next(filter(is_commit, proxy.requests)).headers
    twice = {name: np.concatenate([values] * 2) for name, values in SMALL.items()}
    same(sf.add_fields(url, {"z": np.arange(80)}, quiet=True)[:], twice | {"z": np.arange(80)})
    with pytest.raises(FileExistsError, match="holds a different dataset"):
        sf.convert({"y": np.arange(3)}, url)
    assert len(sf.convert({"y": np.arange(3)}, url, overwrite=True, quiet=True)) == 3
    assert is_tidy(minio, url) and os.listdir() == ["a.h5"]
    with pytest.raises(FileExistsError, match=r'is not a dataset, and holds "d\.sf"'):
        sf.Writer(url.removesuffix("/d.sf"))


def test_a_shuffle_and_a_text_table_are_what_they_are_locally(minio, url):
    Path("a.csv").write_text("a,b\n" + "".join(f"{row},w{row}\n" for row in range(500)))
    local, remote = (sf.convert("a.csv", path, shuffle=3, shard_size=2000, quiet=True) for path in ("a.sf", url))
    same(remote[:], local[:])
    assert remote.source_of([0, 499]) == local.source_of([0, 499]) and is_tidy(minio, url)


@pytest.mark.parametrize("fault", [answer(503), "reset", "lost"], ids=["503", "reset", "lost"])
def test_faults_that_pass_cost_only_time(minio, proxy, url, fault):
    seen = set()

    def at_each_first_try(request):
        is_new = (request.method, request.path) not in seen
        seen.add((request.method, request.path))
        return fault if is_new else None

    with failing(proxy, at_each_first_try):
        write(url, COLUMNS, shard_size="20MiB")
    same(sf.Dataset(url)[:], COLUMNS)
    assert sum("partNumber" in path for _, path in seen) == 3 and "intact" in cli("verify", url).stdout


def test_a_write_that_fails_leaves_the_old_dataset_and_nothing_else(minio, proxy, url):
    write(url, SMALL)
    refused = every(1, answer(403, "AccessDenied"), lambda request: "partNumber=2" in request.path)
    with failing(proxy, refused), pytest.raises(PermissionError, match=rf"{url}/\w+\.shard.*AccessDenied"):
        write(url, COLUMNS, overwrite=True, storage_options=IMPATIENT)
    with pytest.raises(ZeroDivisionError), sf.Writer(url, append=True, shard_size=500) as writer:
        writer.add_batch(SMALL)
        raise ZeroDivisionError
    same(sf.Dataset(url)[:], SMALL)
    assert is_tidy(minio, url)


def killed_at(proxy, moment, *arguments):
    """Runs the command, and kills it at its first request for which `moment` gives a fault."""

    def fault(request):
        if found := moment(request):
            child.send_signal(signal.SIGKILL)
        return found

    with failing(proxy, fault):
        child = subprocess.Popen(command(*arguments))
        assert child.wait(60) == -signal.SIGKILL


@pytest.mark.parametrize("tool", ["convert", "copy"])
@pytest.mark.parametrize("moment", ["shards", "before the commit", "after the commit"])
def test_a_killed_upload_leaves_the_old_dataset_or_the_new_and_resumes(minio, proxy, url, tool, moment):
    hdf5("a.h5", COLUMNS)
    sf.convert("a.h5", "a.sf", shard_size="1MiB", quiet=True)
    write(url, {"y": np.arange(3)})
    arguments = (
        ("copy", "a.sf", url)
        if tool == "copy"
        else ("convert", "a.h5", "-o", url, "--shard-size", "1MiB", "--workers", 1)
    )
    moments = {
        "shards": every(21, "reset", lambda request: request.method == "PUT" and request.path.endswith(".shard")),
        "before the commit": every(1, "reset", is_commit),
        "after the commit": every(1, "lost", is_commit),
    }
    killed_at(proxy, moments[moment], *arguments, "--overwrite", "-q")
    if moment == "after the commit":
        for _ in range(500):  # the request is on its way
            if len(sf.Dataset(url)) == 600:
                break
    same(sf.Dataset(url)[:], COLUMNS if moment == "after the commit" else {"y": np.arange(3)})
    shards_sent(proxy)
    cli(*arguments, "--overwrite")
    assert shards_sent(proxy) <= (14 if moment == "shards" else 0)
    same(sf.Dataset(url)[:], COLUMNS)
    assert moment == "after the commit" or is_tidy(minio, url)


def test_a_second_writer_is_refused_and_a_second_conversion_waits(url, monkeypatch):
    monkeypatch.setattr(RemoteMarker, "TOUCH_INTERVAL", 0.1)
    with sf.Writer(url) as first:
        first.add_batch(SMALL)
        with pytest.raises(FileExistsError, match="another writer is at work"):
            sf.Writer(url)
        with pytest.raises(FileNotFoundError, match="is unfinished"):
            sf.Dataset(url)
    hdf5("a.h5", SMALL)
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(lambda _: sf.convert("a.h5", f"{url}2", quiet=True), range(3)))
    assert len({each._view.stores[0].id for each in made}) == 1


def test_of_two_writers_at_work_the_earlier_fails(minio, url, no_queue):
    first, second = sf.Writer(url), sf.Writer(url)
    first.add({"y": 1}), second.add({"y": 2})
    with pytest.raises(ValueError, match="another writer has taken over"):
        first.close()
    second.close()
    assert sf.Dataset(url)[0]["y"] == 2 and is_tidy(minio, url)


@pytest.mark.parametrize("rival", ["commits", "gives up"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_commit_that_is_held_up_meets_another_writer(proxy, url, no_queue, rival, exists):
    if exists:
        write(url, {"y": [0]})
    held, go_on = threading.Event(), threading.Event()

    def hold(request):
        if is_commit(request) and not held.is_set():
            held.set(), go_on.wait(60)

    proxy.fault = hold
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(write, url, {"y": [1]}, append=True)
        assert held.wait(60)
        if rival == "commits":
            write(url, {"y": [2]}, append=True)
        else:
            with pytest.raises(sf.Error):
                write(url, {"y": [object()]}, append=True)
        go_on.set()
        assert ("another writer" in str(slow.exception())) == (rival == "commits")
    assert sf.Dataset(url)[:]["y"].tolist() == [0] * exists + [2 if rival == "commits" else 1]


def test_copies_are_checked_and_the_same(minio, url):
    np.savez("a.npz", **SMALL, depth=np.float32([0, 5, 20]))
    original = sf.convert("a.npz", "a.sf", compress="lz4", shard_size=5000, quiet=True)
    cli("copy", "a.sf", url)
    assert "; 0 B had to be copied" in cli("copy", "a.sf", url).stderr and is_tidy(minio, url)
    cli("copy", url, "b.sf")
    copy = sf.Dataset("b.sf")
    same(copy[:] | dict(copy.arrays), original[:] | dict(original.arrays))
    assert "up to date" in cli("convert", "a.npz", "-o", url, "--compress", "lz4").stderr
    write("other.sf", {"y": [1]})
    assert "holds a different dataset" in cli("copy", "other.sf", url, check=False).stderr

    shard = max(path_of(copy).glob("*.shard"))
    shard.write_bytes(b"?" + shard.read_bytes()[1:])
    assert f"{shard.name}: the shard fails its checksum" in cli("copy", "b.sf", f"{url}2", check=False).stderr
    assert {shard.name, "manifest.json"}.isdisjoint(names_in(minio, f"{url}2"))
    assert "is the dataset itself" in cli("copy", "b.sf", "./b.sf", check=False).stderr
    shutil.copytree("b.sf", "c.sf")
    assert "fails its checksum" in cli("copy", "c.sf", "b.sf", check=False).stderr and shard.exists()
    cli("copy", url, "b.sf")
    cli("verify", "b.sf")


def test_dask_workers_need_neither_our_folders_nor_our_environment(minio, proxy, url, monkeypatch):
    from distributed import Client

    for name in (*KEYS, "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    options = KEYS | {"endpoint_url": proxy.endpoint}
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        client.run(os.chdir, "/")
        built = sf.build(
            url, range(9), lambda at: {"y": at, "by": os.getpid()}, executor=client, storage_options=options, quiet=True
        )
        halved = sf.convert(built, f"{url}2", cast={"y": "int8"}, executor=client, storage_options=options, quiet=True)
    assert halved[:]["y"].tolist() == list(range(9)) and os.getpid() not in built[:]["by"] and not os.listdir()
    manifest = (path_of(halved) / "manifest.json").read_bytes()
    assert not any(secret.encode() in manifest for secret in KEYS.values())
