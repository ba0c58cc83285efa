import itertools
import sys

import numpy as np
import pytest
import shardfeed as sf
import simulated_gpu
import torch
from shardfeed._loader import device as delivery
from support import ROOT, path_of

sys.path.append(str(ROOT / "benchmarks" / "gpu"))
from checks import CHECKS


@pytest.fixture
def gpu(monkeypatch):
    simulated = simulated_gpu.Gpu()
    monkeypatch.setattr(delivery, "torch", simulated.torch)
    return simulated


def trains_on_right_values(gpu, dataset, copies_first, device="cuda"):
    gpu.set_device(0)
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


@pytest.mark.parametrize("workers", [0, 2])
def test_mapped_batches_are_pinned_and_copied_as_any_other(gpu, make, workers):
    def widen(sample):
        return {"x": np.full(200_000, 1 // int(sample["y"] != 40) * sample["y"], "f4")}

    feeder, results = sf.Loader(make({"y": np.arange(50)}), 4, device="cuda", map=widen, workers=workers), []
    with pytest.raises(ZeroDivisionError):
        for batch in feeder:
            gpu.compute(batch["x"], results)
    gpu.synchronize(copies_first=True)
    assert torch.cat(results)[:, -1].tolist() == [*range(40)] and len(gpu.sides) == 1


def test_arrays_that_map_batch_nests_reach_the_device(gpu, dataset):
    feeder = sf.Loader(dataset, 4, device="cuda", map_batch=lambda b: {"all": [{"y": b["y"]}, "a"]}, workers=0)
    (first, text), results = next(iter(feeder))["all"], []
    gpu.compute(first["y"], results)
    gpu.synchronize()
    assert (results[0].tolist(), text) == ([0, 1, 2, 3], "a") and first["y"].users


def test_the_simulation_notices_a_dropped_wait(gpu, dataset, monkeypatch):
    monkeypatch.setattr(simulated_gpu.Stream, "wait_event", lambda *arguments: None)
    assert not trains_on_right_values(gpu, dataset, copies_first=False)


def test_the_simulation_notices_device_memory_reused_early(gpu, dataset, monkeypatch):
    monkeypatch.setattr(simulated_gpu.OnDevice, "record_stream", lambda *arguments: None)
    assert not trains_on_right_values(gpu, dataset, copies_first=True)


def test_the_simulation_notices_a_ring_of_pinned_buffers(gpu, dataset, monkeypatch):
    ring = [delivery._pinned((17,), np.dtype("i8")) for _ in range(12)]
    monkeypatch.setattr(delivery, "_pinned", lambda *arguments: ring.append(ring.pop(0)) or ring[-1])
    assert not trains_on_right_values(gpu, dataset, copies_first=False, device=None)


def test_an_error_waits_for_the_batches_before_it(gpu, make):
    dataset = make({"y": np.arange(100)}, shard_size=80)
    dataset._view.stores[0].native.files()[7].path.unlink()
    seen = []
    with pytest.raises(sf.CorruptError):
        seen.extend(sf.Loader(sf.Dataset(path_of(dataset)), 10, device="cuda"))
    assert len(seen) == 7


@pytest.mark.parametrize("steps_per_pass", [None, 1], ids=["whole passes", "a pass a step"])
def test_a_loop_that_never_waits_holds_few_batches_on_the_device(gpu, dataset, steps_per_pass):
    results, feeder = [], sf.Loader(dataset.subset(range(1000)), 10, device="cuda", output="y")
    for _ in range(100 if steps_per_pass else 1):
        for y in itertools.islice(feeder, steps_per_pass):
            gpu.compute(y, results)
    gpu.synchronize()
    assert torch.cat(results).tolist() == ([*range(10)] * 100 if steps_per_pass else [*range(1000)])
    assert gpu.device_blocks <= 7


def test_no_context_is_opened_on_another_device(gpu, dataset):
    results = []
    for y in sf.Loader(dataset, 100, device="cuda:1", output="y"):
        assert (y.index, gpu.device) == (1, 0)
        gpu.compute(y, results)
    gpu.synchronize()
    assert gpu.contexts == {1} and torch.cat(results).tolist() == [*range(1003)]


def test_each_pass_goes_to_the_device_that_is_current_then(gpu, dataset):
    feeder = sf.Loader(dataset, 600, device="cuda", output="y")
    assert [y.index for y in feeder] == [0, 0]
    gpu.set_device(1)
    assert [y.index for y in feeder] == [1, 1]


def test_a_device_that_is_not_there(gpu, dataset):
    with pytest.raises(sf.Error, match='cannot use device="cuda:5"'):
        next(iter(sf.Loader(dataset, 10, device="cuda:5")))


def test_batches_are_pinned_by_default_only_once_the_accelerator_is_in_use(gpu, dataset):
    def pinned(feeder):
        return {isinstance(y, gpu.Pinned) for y in feeder}

    feeder, never = (sf.Loader(dataset, 100, output="y", pin_memory=pin) for pin in (None, False))
    sf.Loader(dataset, 100, device="cuda"), sf.Loader(dataset, 100, pin_memory=True)
    assert pinned(feeder) == pinned(never) == pinned(sf.Loader(dataset, 100, output="y", device="cpu")) == {False}
    assert not gpu.driver_started  # so a fork can still use it
    gpu.set_device(1)
    assert (pinned(feeder), pinned(never), gpu.contexts) == ({True}, {False}, {1})


def test_pinning_on_request_needs_nothing_in_use(gpu, dataset):
    assert isinstance(next(iter(sf.Loader(dataset, 100, output="y", pin_memory=True))), gpu.Pinned)


@pytest.fixture(scope="module")
def just_over(make):
    """A sample is a little over 1 MiB, which torch rounds up to 2."""
    return make({"x": np.repeat(np.arange(24, dtype="f4")[:, None], (1 << 18) + 16, 1)})


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}], ids=["copied", "pinned"])
@pytest.mark.parametrize("mebibytes", [5, 16, 40])
def test_memory_counts_pinned_blocks_as_torch_rounds_them(gpu, just_over, options, mebibytes):
    results, memory = [], mebibytes << 20
    feeder = sf.Loader(just_over, 1, output="x", memory=memory, threads=8, io="mmap", **options)
    for x in feeder:
        gpu.compute(x, results) if "device" in options else results.append(x.as_subclass(torch.Tensor).clone())
        del x
    gpu.synchronize()
    assert [int(x[0, -1]) for x in results] == [*range(24)]
    # A quarter is for batches made ahead, and as much for those on their way.
    assert gpu.pinned_bytes <= max(4 << 20, memory // 2)


def test_rounded_pinned_blocks_that_do_not_fit_are_refused(gpu, just_over):
    sf.Loader(just_over, 1, memory="3MiB", io="mmap")
    with pytest.raises(sf.Error, match=r"needs 4\.2 MB"):
        sf.Loader(just_over, 1, memory="3MiB", io="mmap", device="cuda")


def test_batches_made_ahead_in_inference_mode_can_be_trained_on(gpu, dataset):
    feeder = sf.Loader(dataset, 10, device="cuda", output="y")
    with torch.inference_mode():
        assert not any(y.inference for y in feeder)


def test_devices_without_streams(make):
    dataset = make({"y": np.arange(3), "name": ["a", "b", "c"]})
    for device in ("cpu", "meta"):
        (batch,) = sf.Loader(dataset, 3, device=device)
        assert batch["y"].device.type == device and batch["name"] == ["a", "b", "c"]


@pytest.mark.cuda
@pytest.mark.parametrize("name", CHECKS)
def test_on_a_real_gpu(name, tmp_path):
    CHECKS[name](tmp_path / "data.sf")
