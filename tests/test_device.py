import numpy as np
import pytest
import shardfeed as sf
import simulated_gpu
import torch
from shardfeed import _deliver
from support import path_of


@pytest.fixture
def gpu(monkeypatch):
    simulated = simulated_gpu.Gpu()
    monkeypatch.setattr(_deliver, "torch", simulated.torch)
    return simulated


def trains_on_right_values(gpu, dataset, copies_first, device="cuda"):
    results, feeder = [], sf.Loader(dataset, 17, device=device, output="y")
    for _ in range(2):
        for step, y in enumerate(feeder):
            gpu.compute(y if device else y.to("cuda", non_blocking=True), results)
            if step % 20 == 19:
                gpu.synchronize(copies_first)
    gpu.synchronize(copies_first)
    return torch.cat(results).tolist() == [*range(len(dataset))] * 2


@pytest.mark.parametrize("copies_first", [False, True])
@pytest.mark.parametrize("device", ["cuda", None], ids=["ours", "the user's copy"])
def test_late_copies_deliver_right_values(gpu, dataset, copies_first, device):
    assert trains_on_right_values(gpu, dataset, copies_first, device)
    assert gpu.reused and len(gpu.sides) == bool(device)


def test_the_simulation_notices_a_dropped_wait(gpu, dataset, monkeypatch):
    monkeypatch.setattr(simulated_gpu.Stream, "wait_event", lambda *arguments: None)
    assert not trains_on_right_values(gpu, dataset, copies_first=False)


def test_the_simulation_notices_device_memory_reused_early(gpu, dataset, monkeypatch):
    monkeypatch.setattr(simulated_gpu.OnDevice, "record_stream", lambda *arguments: None)
    assert not trains_on_right_values(gpu, dataset, copies_first=True)


def test_the_simulation_notices_a_ring_of_pinned_buffers(gpu, dataset, monkeypatch):
    ring = [_deliver._pinned((17,), np.dtype("i8")) for _ in range(12)]
    monkeypatch.setattr(_deliver, "_pinned", lambda *arguments: ring.append(ring.pop(0)) or ring[-1])
    assert not trains_on_right_values(gpu, dataset, copies_first=False)


def test_an_error_waits_for_the_batches_before_it(gpu, make):
    dataset = make({"y": np.arange(100)}, shard_size=80)
    dataset._view.stores[0].native.files()[7][0].unlink()
    seen = []
    with pytest.raises(sf.CorruptError):
        seen.extend(sf.Loader(sf.Dataset(path_of(dataset)), 10, device="cuda"))
    assert len(seen) == 7


def test_devices_without_streams(make):
    dataset = make({"y": np.arange(3), "name": ["a", "b", "c"]})
    for device in ("cpu", "meta"):
        (batch,) = sf.Loader(dataset, 3, device=device)
        assert batch["y"].device.type == device and batch["name"] == ["a", "b", "c"]


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["cuda", None], ids=["ours", "the user's copy"])
@pytest.mark.parametrize("stream", [False, True], ids=["default stream", "own stream"])
def test_a_busy_gpu_gets_right_values(make, device, stream):
    dataset = make({"x": np.repeat(np.arange(400, dtype="f4")[:, None], 1 << 18, 1)})
    results = []
    with torch.cuda.stream(torch.cuda.Stream() if stream else None):
        for step, x in enumerate(sf.Loader(dataset, 8, device=device, output="x")):
            assert x.is_cuda if device else x.is_pinned()
            if step % 10 > 4:
                torch.cuda._sleep(50_000_000)  # the copy, or the reading of it, falls far behind the loader
            results.append(torch.stack(torch.aminmax(x.to("cuda", non_blocking=True), dim=1)))
    torch.cuda.synchronize()
    assert torch.cat(results, 1).tolist() == [list(range(400))] * 2
