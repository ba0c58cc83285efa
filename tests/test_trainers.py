"""Runs the examples on the real libraries."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
import torch
from support import ROOT, hdf5, path_of, python

pytestmark = pytest.mark.trainers
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def blobs(make):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(0, 4, 1003))
    return path_of(make({"x": (3 * np.eye(8)[y] + rng.normal(size=(1003, 8))).astype("f4"), "y": y}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start(name, *arguments, ranks=0, **environment):
    torchrun = [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    words = [sys.executable, *torchrun * bool(ranks), ROOT / "examples" / name, *arguments]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=os.environ | LOOPBACK | environment)


def finish(process):
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0
    return output


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern + r" ([\d.]+)", text)]


def test_the_demo_learns():
    output = finish(start("demo.py"))
    assert numbers("loss", output)[-1] < numbers("loss", output)[0] / 2 and "DataLoader" in output


def test_the_windows_and_fields_jobs_learn():
    windows, fields = start("windows_job.py"), start("fields_job.py")
    assert numbers("variance", finish(windows))[0] < 0.01 and numbers("units", finish(fields))[0] < 0.5


def test_the_photo_examples_learn_and_the_classifier_resumes(tmp_path):
    finish(start("draw_shapes.py", tmp_path))
    whole, cut = ([tmp_path / "photos", tmp_path / name] for name in ("whole", "cut"))
    expected = finish(start("train_classifier.py", *whole))
    assert finish(start("train_classifier.py", *cut, "2")) + finish(start("train_classifier.py", *cut)) == expected
    assert numbers("accuracy", expected)[-1] > 0.9
    segmented = finish(start("train_segmenter.py", tmp_path / "images", tmp_path / "masks", tmp_path / "out", "4"))
    assert numbers("union", segmented)[-1] > 0.8


def test_ddp_killed_mid_epoch_ends_with_the_same_weights(blobs, tmp_path):
    whole = finish(start("train_ddp.py", blobs, tmp_path / "whole", ranks=2))
    with start("train_ddp.py", blobs, tmp_path / "cut", ranks=2) as job:
        next(line for line in job.stdout if line == "epoch 1 step 10\n")
        ranks = [
            int(pid) for task in Path(f"/proc/{job.pid}/task").glob("*/children") for pid in task.read_text().split()
        ]
        for pid in [*ranks, job.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    rest = finish(start("train_ddp.py", blobs, tmp_path / "cut", ranks=2))
    assert 1 < len(rest.splitlines()) < len(whole.splitlines()) - 50
    torch.testing.assert_close(*(torch.load(tmp_path / name)["model"] for name in ("whole", "cut")), rtol=0, atol=0)
    # With nothing left to train, these only validate.
    metrics = {finish(start("train_ddp.py", blobs, tmp_path / "cut", ranks=ranks)) for ranks in (1, 3)}
    assert metrics == {whole.splitlines(keepends=True)[-1]}


def test_lightning_resumes_from_any_checkpoint(blobs, tmp_path):
    whole = finish(start("train_lightning.py", blobs, tmp_path / "whole"))
    # An epoch has 21 steps.
    resumed = [
        start("train_lightning.py", blobs, tmp_path / str(step), tmp_path / f"whole/step={step}.ckpt")
        for step in (21, 28)
    ]
    assert [finish(each).splitlines()[-1] for each in resumed] == [whole.splitlines()[-1]] * 2
    for step in (21, 28):  # a run from the start would end with the same weights, but save earlier steps too
        assert min(int(path.stem.removeprefix("step=")) for path in (tmp_path / str(step)).iterdir()) >= step


def job(name, *arguments, **environment):
    """Runs a script of this folder that makes its own assertions, and counts those that it came through."""
    words = [sys.executable, Path(__file__).with_name(name), *arguments]
    done = subprocess.run(words, capture_output=True, text=True, timeout=400, env=os.environ | LOOPBACK | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.count("checked")


@pytest.mark.parametrize(("strategy", "runs"), [("auto", 35), ("ddp", 14), ("ddp_fork", 14)])
def test_lightning_fits_validates_tests_predicts_and_resumes(dataset, tmp_path, strategy, runs):
    assert job("lightning_job.py", path_of(dataset), tmp_path, strategy) == runs


@pytest.mark.parametrize("setup", ["torch", "jax", "tensorflow", "tensorflow mirrored"])
def test_keras_goes_on_under_steps_per_epoch_initial_epoch_and_another_fit(dataset, setup):
    backend, *strategy = setup.split()
    assert job("keras_job.py", path_of(dataset), *strategy, KERAS_BACKEND=backend) == 1


def test_accelerate(blobs, tmp_path):
    assert "21 steps, 15 after the checkpoint" in finish(
        start("train_accelerate.py", blobs, tmp_path, ranks=2, ACCELERATE_USE_CPU="1")
    )


def test_keras_and_jax(blobs):
    keras, jax = start("train_keras.py", blobs), start("train_jax.py", blobs)
    assert numbers("accuracy", finish(keras))[0] > 0.9 and numbers("loss", finish(jax))[0] < 0.4


def test_keras_and_tf_data_see_each_sample_once_an_epoch(dataset):
    code = """
        import sys, keras, pytest, shardfeed as sf
        from shardfeed.integrations.keras import KerasDataset
        from shardfeed.integrations.tensorflow import tf_dataset
        dataset, seen = sf.Dataset(sys.argv[1]), []
        def loss(y, predicted):
            seen.extend(y.numpy().ravel().tolist() if hasattr(y, "numpy") else [])
            return predicted
        model = keras.Sequential([keras.Input((5, 7)), keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile("sgd", loss, run_eagerly=True)
        reference = sf.Loader(dataset, 200, shuffle=True, to="numpy", output="y")
        expected = [y for _ in range(3) for batch in reference for y in batch]
        for adapter in (KerasDataset, tf_dataset):
            seen.clear()
            batches = adapter(dataset, 200, output=("x", "y"), shuffle=True)
            model.fit(batches, epochs=3, verbose=0)
            assert len(batches) == 6 and seen == expected, adapter
            assert (abs(model.predict(adapter(dataset, 200, output=("x",)), verbose=0) - model(dataset[:]["x"]).numpy()) < 1e-3).all()
        for mistake in ({"strategy": "mirrored"}, {"num_workers": 2}):
            with pytest.raises(sf.Error, match=next(iter(mistake))):
                tf_dataset(dataset, 200, **mistake)
        assert batches.element_spec[0].shape.as_list() == [None, 5, 7]

        mix = dict(shuffle=True, weights=[1, 3], replacement=False, map=lambda s: s | {"z": s["y"] + 0.5}, workers=1)
        parts, lists = sf.concat(dataset.split([0.9, 0.1])), [[3, 1], [4], [1, 5, 9]]
        reference = sf.Loader(parts, 200, to="numpy", output="z", **mix)
        expected = [z for _ in range(3) for batch in reference for z in batch]
        for adapter in (KerasDataset, tf_dataset):
            seen.clear()
            model.fit(adapter(parts, 200, output=("x", "z"), **mix), epochs=3, verbose=0)
            model.fit(adapter(dataset, None, output=("x", "y"), batch_sampler=lists), epochs=2, verbose=0)
            assert seen == expected + 2 * sum(lists, []), adapter

        cut = lambda batch: {"x": {"cut": batch["x"][:, : batch["y"][0]]}}
        found = tf_dataset(dataset, None, batch_sampler=iter(lists), map_batch=cut, workers=0)
        assert [tuple(batch["x"]["cut"].shape) for batch in found] == [(2, 3, 7), (1, 4, 7), (3, 1, 7)]
        model.compile("sgd", "mse")
        model.fit(tf_dataset(dataset, 200, output=("x", "y"), map=dict, workers=0), verbose=0)
    """
    python(code, path_of(dataset))


def test_keras_and_tf_data_take_buckets(make):
    waves = [np.ones(n, "f4") for n in [9] * 8 + [3] * 9]
    dataset = make({"x": waves, "y": np.arange(17.0)}, fields={"x": sf.Field("f4", [None]), "y": sf.Field("f8")})
    code = """
        import sys, keras, shardfeed as sf
        from shardfeed.integrations.keras import KerasDataset
        from shardfeed.integrations.tensorflow import tf_dataset
        x, mask = keras.Input((None,)), keras.Input((None,), dtype="bool")
        model = keras.Model([x, mask], keras.ops.sum(x * keras.ops.cast(mask, "float32"), 1))
        for adapter in (KerasDataset, tf_dataset):
            options = {"output": (("x", "x_mask"),), "bucket_by": "x", "max_elements": 18, "pad_last": True}
            assert model.predict(adapter(sf.Dataset(sys.argv[1]), **options), verbose=0).tolist() == [9] * 8 + [3] * 12
    """
    python(code, path_of(dataset), env=os.environ | LOOPBACK | {"KERAS_BACKEND": "tensorflow"})


def test_two_tensorflow_workers(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(40):
        hdf5(
            tmp_path / f"{number}.h5",
            {"epsilon": (epsilon := rng.random((8, 8), "f4")), "field": np.stack([40 * epsilon, 3 - epsilon])},
        )
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    workers = [
        start("train_tensorflow.py", tmp_path / "*.h5", tmp_path / "d.sf", TF_CONFIG=config) for config in configs
    ]
    first, second = map(finish, workers)
    assert (
        first == second and first.count("5 steps") == 4 and numbers("loss", first)[-1] < numbers("loss", first)[0] / 100
    )
