"""An epoch from a failing server is exact, or ends in an error that names the URL and the cause."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import shardfeed as sf
from remote import IMPATIENT, STREAMED, check_epoch, every, failing, one_epoch
from servers import KEYS, answer, free_port
from support import loader

pytestmark = pytest.mark.usefixtures("here")
FAULTS = {
    "503": (answer(503, "SlowDown"), r"503 Service Unavailable \(SlowDown\)"),
    "reset": ("reset", "the connection failed"),
    "lost": ("lost", "the connection failed"),
    "cut": ("cut", "the connection failed"),
    "stall": ("stall", "silent for"),
}
EXPIRED = answer(400, "ExpiredToken")


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("shuffle", [True, "block"])
def test_faults_that_pass_cost_only_time(stored, proxy, name, shuffle):
    proxy.fault = every(5 if shuffle is True else 2, FAULTS[name][0])
    one_epoch(sf.Dataset(stored, storage_options={"timeout": 0.5}), shuffle=shuffle)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [FAULTS["503"], FAULTS["reset"], FAULTS["stall"], (EXPIRED, "ExpiredToken.*have not expired")],
    ids=["503", "reset", "stall", "expired"],
)
def test_a_fault_that_lasts_leaves_the_state_before_its_batch(stored, proxy, fault, cause):
    dataset = sf.Dataset(stored, storage_options=IMPATIENT)
    feeder = loader(dataset, 20, shuffle=True, memory="12MiB", **STREAMED)
    rest = iter(feeder)
    batches = [next(rest)]
    with (
        failing(proxy, every(1, fault)),
        pytest.raises(OSError, match=rf"cannot read {stored}/\w+\.shard: .*{cause}") as caught,
    ):
        batches.extend(rest)
    assert isinstance(caught.value, sf.Error) and KEYS["AWS_SECRET_ACCESS_KEY"] not in str(caught.value)
    assert 0 < len(batches) < 30
    resumed = loader(sf.Dataset(stored), 20, shuffle=True)
    resumed.load_state_dict(feeder.state_dict())
    check_epoch([*batches, *resumed])
    feeder.load_state_dict(feeder.state_dict())
    check_epoch([*batches, *feeder])


def test_a_slow_request_gets_a_second_long_before_it_times_out(stored, proxy):
    dataset = sf.Dataset(stored, storage_options={"timeout": 1000})
    dataset[0]
    stalled = iter(["stall"])
    proxy.requests.clear()
    proxy.fault = lambda request: next(stalled, None)
    assert dataset.select("x")[1]["x"].shape == (40_000,)
    assert [request.headers["range"] for request in proxy.requests] == ["bytes=40000-79999", "bytes=60000-79999"]


def test_a_restart_of_the_server(stored, proxy, minio):
    feeder = loader(sf.Dataset(stored), 20, shuffle=True, memory="12MiB", **STREAMED)
    batches = iter(feeder)
    first = next(batches)
    minio.stop()
    restart = threading.Timer(0.5, minio.start)
    restart.start()
    try:
        check_epoch([first, *batches])
    finally:
        restart.join()


def test_a_profile_is_asked_again_when_its_credentials_expire(stored, proxy, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    keys = "[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n"
    Path("credentials").write_text(keys.format("old-user", "old-secret"))
    with pytest.raises(PermissionError, match="InvalidAccessKeyId") as caught:
        sf.Dataset(stored)
    assert "old-" not in str(caught.value)

    Path("keys.json").write_text(
        json.dumps(dict(zip(["AccessKeyId", "SecretAccessKey"], KEYS.values(), strict=True), Version=1))
    )
    Path("credentials").write_text("[default]\ncredential_process = sh -c 'echo >> asked; cat keys.json'\n")
    dataset = sf.Dataset(stored)
    assert dataset[0]["y"] == 0 and Path("asked").read_text() == "\n"
    refusals = iter([EXPIRED])
    proxy.fault = lambda request: next(refusals, None)
    assert dataset[1]["y"] == 1 and Path("asked").read_text() == "\n\n"


def test_a_wrong_address_or_region_is_named(stored, proxy):
    with pytest.raises(OSError, match=f"{stored}/manifest.json: the connection failed: .*refused") as caught:
        sf.Dataset(stored, storage_options={"endpoint": f"http://127.0.0.1:{free_port()}"})
    assert int(re.search(r"in (\d+) s", str(caught.value))[1]) < 60
    proxy.fault = lambda request: answer(301, x_amz_bucket_region="eu-west-3")
    with pytest.raises(OSError, match=r"region eu-west-3\. Set AWS_REGION"):
        sf.Dataset(stored)


@pytest.mark.parametrize("read", ["dataset[0]", "dataset[::7]", "next(iter(sf.Loader(dataset, 9, to='numpy')))"])
def test_ctrl_c_ends_the_wait_and_the_threads(stored, proxy, read):
    asked = threading.Event()
    proxy.fault = lambda request: (asked.set(), "stall")[1] if request.reads_shard else None
    code = f"""
import psutil, shardfeed as sf, time
dataset = sf.Dataset({stored!r}, storage_options={{"timeout": 1000}})
try:
    {read}
except KeyboardInterrupt:
    pass
names = lambda: [open(f"/proc/self/task/{{each.id}}/comm").read().strip() for each in psutil.Process().threads()]
while psutil.LINUX and {{"sf-read", "sf-gather"}} & set(names()):
    time.sleep(0.5)
"""
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        assert asked.wait(60)
        child.send_signal(signal.SIGINT)
        try:
            assert child.wait(30) == 0
        finally:
            child.kill()


def test_a_signal_is_not_lost_among_quick_requests(stored, proxy):
    dataset, proxy.delay = sf.Dataset(stored), 0.04

    def interrupt(*arguments):
        raise ZeroDivisionError

    once, before = iter([True]), signal.signal(signal.SIGUSR1, interrupt)
    proxy.fault = lambda request: os.kill(os.getpid(), signal.SIGUSR1) if next(once, False) else None
    try:
        with pytest.raises(ZeroDivisionError):
            dataset[::8], dataset[0]
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert dataset[::8]["y"][1] == 8
