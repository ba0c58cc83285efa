"""Reading from MinIO, as a bucket and as a web server."""

import functools
import http.server
import json
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
import torch
import trustme
from remote import COLUMNS, SIZE, STREAMED, check_epoch, key_of, one_epoch, write
from servers import KEYS, Minio, Proxy, answer
from support import cli, joined, loader, path_of, python, same

pytestmark = pytest.mark.usefixtures("here")


def on_the_web(proxy, url):
    return f"{proxy.endpoint}/{url.removeprefix('s3://')}"


def test_opening_takes_two_requests_and_writes_nothing(stored, proxy):
    dataset = sf.Dataset(stored)
    assert (len(dataset), len(proxy.requests)) == (600, 2)
    one_epoch(dataset, shuffle="block")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("scheme", ["s3", "http", "gs", "az"])
def test_public_data_needs_no_credentials(stored, proxy, monkeypatch, scheme):
    for name in KEYS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "lab")
    if scheme == "http":
        dataset = sf.Dataset(on_the_web(proxy, stored) + "/")
    else:
        dataset = sf.Dataset(
            Path(stored.replace("s3", scheme)), storage_options={"anon": True, "endpoint": proxy.endpoint}
        )
    one_epoch(dataset, verify=True)
    assert not any("authorization" in request.headers for request in proxy.requests)


def test_tls_is_checked(minio):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("authority.pem")
    write("a.sf", COLUMNS)
    with Minio(Path("server").absolute(), authority) as server:
        variables = os.environ | KEYS | {"AWS_ENDPOINT_URL": server.endpoint}
        assert "certificate" in cli("copy", "a.sf", "s3://bucket/a.sf", env=variables, check=False).stderr
        variables["SSL_CERT_FILE"] = "authority.pem"
        cli("copy", "a.sf", "s3://bucket/a.sf", env=variables)
        assert "is intact" in cli("verify", "s3://bucket/a.sf", env=variables).stdout


def test_neighbours_and_labels_share_requests(stored, proxy):
    dataset = sf.Dataset(stored)
    same(dataset[:], COLUMNS)
    assert len(proxy.requests) < 40
    proxy.downloaded()
    same(dataset[[599, 3]], {name: values[[599, 3]] for name, values in COLUMNS.items()})
    assert proxy.downloaded() == 2 * 40_008
    with (
        loader(dataset.select("y"), 7, shuffle=True, **STREAMED) as labels,
        loader(dataset, 7, shuffle=True, **STREAMED) as both,
    ):
        assert both._engine.budget.is_mapped(1) and not both._engine.budget.is_mapped(0)
        assert sorted(joined(labels)["y"]) == list(range(600))


def test_small_data_is_downloaded_once(stored, proxy):
    with loader(sf.Dataset(stored), 200, shuffle=True, threads=4) as feeder:
        check_epoch(feeder)
        assert proxy.downloaded() < 1.01 * SIZE
        check_epoch(feeder)
        assert proxy.downloaded() == 0 and feeder.report().io == "remote"


def test_a_concatenation_of_local_and_remote_parts(stored, make, io):
    rest = {name: values[300:] for name, values in COLUMNS.items()}
    one_epoch(sf.concat([sf.Dataset(stored).subset(slice(300)), make(rest, compress="lz4")]), io=io, verify=True)


def test_images_text_arrays_and_origins(url, io):
    rng = np.random.default_rng(0)
    fields = {"image": sf.Field("uint8", (None, None, 3), encoding="image"), "ids": sf.Field("int32", (None,))}
    columns = {
        "image": [rng.integers(0, 256, (20 + at, 30, 3), "u1") for at in range(40)],
        "ids": [np.arange(at * 9, dtype="i4") for at in range(40)],
        "text": [f"número {at}" for at in range(40)],
    }
    write("a.sf", columns, fields=fields, shard_size=9000)
    np.savez("b.npz", u=np.ones((100, 4)), depth=np.float32([0, 5, 20]))
    cli("copy", "a.sf", url)
    both = sf.Dataset("a.sf"), sf.Dataset(url)
    recipe = {"image": [sf.RandomResizedCrop(16), sf.ToTensor()]}
    for one, other in zip(
        *(loader(each, 8, shuffle=True, transforms=recipe, bucket_by="ids", io=io) for each in both), strict=True
    ):
        same(one, other)
    same(*(joined(loader(each.pack("ids", 64, seed=1), 8, shuffle="block", io=io)) for each in both))
    assert both[1].source_of(3) == f"{url}:3"
    runs = sf.convert("b.npz", f"{url}2", quiet=True)
    same(runs.arrays["depth"], np.float32([0, 5, 20]))
    assert runs.source_of(7) == "b.npz:7" and runs.stats("u", channel_axis=0).mean.tolist() == [1] * 4


def test_the_commands_take_urls(stored, proxy):
    assert "600 samples" in cli("info", stored).stdout
    assert all(
        "/" not in name for name in json.loads(cli("info", on_the_web(proxy, stored), "--json").stdout)["shards"]
    )
    assert "is intact" in cli("verify", stored).stdout
    cli("show", stored, "--field", "y", "-o", "a.png")
    assert Path("a.png").stat().st_size
    assert json.loads(cli("bench", stored, "--seconds", "0.2", "--json", "--cache", "c").stdout)["io"] == "remote"
    assert list(Path("c").glob("*/0"))
    cli("convert", stored, "-o", "a.sf", "--field", "y")
    same(sf.Dataset("a.sf")[:], {"y": COLUMNS["y"]})
    assert "download other sources first" in cli("convert", "s3://bucket/a.h5", "-o", "b.sf", check=False).stderr


def test_secrets_reach_workers_and_no_pickle(stored, proxy, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)
    dataset = sf.Dataset(stored, storage_options=KEYS)
    with loader(dataset, 100, map=dict, workers=2) as feeder:
        check_epoch(feeder)
        saved = [pickle.dumps(feeder), pickle.dumps(dataset), json.dumps(feeder.state_dict()).encode()]
        shown = [repr(feeder), repr(dataset), repr(vars(path_of(dataset))), str(feeder.report())]
    assert not any(
        secret.encode() in each for secret in KEYS.values() for each in saved + [text.encode() for text in shown]
    )
    assert len(pickle.loads(saved[1])) == 600
    Path("saved").write_bytes(saved[1])
    load = "import pickle; print(len(pickle.load(open('saved', 'rb'))))"
    assert "left out of a pickle" in python(load, check=False).stderr
    spawned = torch.utils.data.DataLoader(dataset.select("y"), 200, num_workers=1, multiprocessing_context="spawn")
    same(joined(spawned)["y"], COLUMNS["y"])
    assert python(load, env=os.environ | KEYS).stdout == "600\n"


def test_a_fork_in_the_middle_of_requests_goes_on(stored, proxy):
    proxy.delay = 0.01
    python(
        """
        import os, sys, shardfeed as sf
        dataset = sf.Dataset(sys.argv[1], cache="cache", cache_size="5MB")
        loader = sf.Loader(dataset, 20, shuffle=True, io="pread", to="numpy")
        children, seen = [], []
        for number, batch in enumerate(loader):
            seen += batch["y"].tolist()
            if children is not None and number % 10 == 1:
                if child := os.fork():
                    children.append(child)
                else:
                    children = None
                    assert dataset[[5, 400]]["y"].tolist() == [5, 400]
        assert sorted(seen) == list(range(600))
        assert not any(os.waitpid(child, 0)[1] for child in children or ())
        """,
        stored,
    )


def upload(minio, folder, url):
    for file in Path(folder).iterdir():
        minio.client().put_object(Bucket=Minio.BUCKET, Key=f"{key_of(url)}/{file.name}", Body=file.read_bytes())


def test_a_remote_dataset_cannot_name_a_local_file(minio, url):
    np.save("private.npy", np.arange(9))
    sf.convert("private.npy", "a.sf", link=True, quiet=True)
    upload(minio, "a.sf", url)
    with pytest.raises(ValueError, match="links to files outside itself"):
        sf.Dataset(url)
    assert "links to files outside itself" in cli("copy", "a.sf", f"{url}2", check=False).stderr
    with pytest.raises(ValueError, match="--link refers to local files"):
        sf.convert("private.npy", f"{url}3", link=True, quiet=True)


def test_a_server_cannot_send_the_loader_to_another_host(stored, proxy, minio):
    with Proxy(minio.port) as other:
        proxy.fault = lambda request: answer(307, Location=f"{other.endpoint}{request.path}?")
        with pytest.raises(OSError, match=f"redirects to {other.endpoint}. To allow that"):
            sf.Dataset(on_the_web(proxy, stored))
        assert not other.requests
        allowed = {"follow_redirects": True, "token": "private-token"}
        assert sf.Dataset(on_the_web(proxy, stored), storage_options=allowed)[7]["y"] == 7
        assert proxy.requests[-1].headers["authorization"] == "Bearer private-token"
        assert other.requests and not any("authorization" in request.headers for request in other.requests)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Path.unlink, "the file is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "and should have"),
        (lambda file: file.write_bytes(file.read_bytes()[::-1]), "another shard"),
    ],
)
def test_a_damaged_shard_is_named_by_its_url(minio, url, change, message):
    write("a.sf", {"x": np.arange(5000)})
    [shard] = Path("a.sf").glob("*.shard")
    change(shard)
    upload(minio, "a.sf", url)
    for read in (lambda: sf.Dataset(url)[0], lambda: next(iter(loader(sf.Dataset(url), 2, **STREAMED)))):
        with pytest.raises(sf.CorruptError, match=f"{url}/{shard.name}: .*{message}"):
            read()


def test_a_web_server_without_ranges_is_refused(dataset):
    shutil.copytree(path_of(dataset), "a.sf")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.sf"
        try:
            with pytest.raises(OSError, match=r"a\.sf/\w+\.shard: .*[Rr]ange"):
                sf.Dataset(address)[0]
            cli("info", address)
        finally:
            server.shutdown()
    with pytest.raises(ValueError, match="can only be read"):
        sf.Writer(address)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("s3://bucket/nothing.sf", "NoSuchKey"),
        ("s3://absent/a.sf", "NoSuchBucket"),
        ("s3://bucket/public", "has no manifest.json"),
    ],
)
def test_what_is_not_there(stored, path, message):
    with pytest.raises(FileNotFoundError, match=f"{path} is not a dataset.*{message}"):
        sf.Dataset(path)
