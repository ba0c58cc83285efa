"""Keras runs that assert which samples each step gets: python keras_job.py DATASET [mirrored].

In DATASET, y is each sample's number. KERAS_BACKEND picks the backend.
"""

import contextlib
import copy
import sys
import types
from unittest import mock

import keras
import numpy as np
import pytest
import shardfeed as sf
from shardfeed.integrations.keras import KerasDataset

dataset = sf.Dataset(sys.argv[1]).subset(range(12))
scope, replicas = contextlib.nullcontext, 1
if "mirrored" in sys.argv:
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    scope, replicas = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope, 2

# Six batches an epoch. Each is known by the sum of 2^y over its samples, which float32 holds exactly.
reference = sf.Loader(dataset, 2, shuffle=True, to="numpy", output="y")
STREAM = [int((2**y).sum()) for _ in range(8) for y in reference]
POWERS = (2.0 ** np.arange(12)).astype("f4")


class Samples(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="samples")
        self.counts = self.add_variable((12,), "zeros")

    def update_state(self, y, predicted, sample_weight=None):
        self.counts.assign_add(keras.ops.sum(keras.ops.one_hot(keras.ops.cast(keras.ops.ravel(y), "int32"), 12), 0))

    def result(self):
        return keras.ops.sum(self.counts * POWERS)


class Log(keras.callbacks.Callback):
    """The metric runs on through an epoch, so a batch is what it has changed by."""

    def __init__(self, stop_at=None):
        self.trained, self.validated, self.stop_at, self.before = [], [], stop_at, 0

    def on_epoch_begin(self, *arguments):
        self.before = 0

    on_test_begin = on_epoch_begin

    def note(self, logs, batches):
        seen = int(float(logs["samples"]) * replicas)  # Keras logs the replicas' mean
        batches.append(seen - self.before)
        self.before = seen

    def on_train_batch_end(self, step, logs):
        self.note(logs, self.trained)
        self.model.stop_training = len(self.trained) == self.stop_at

    def on_test_batch_end(self, step, logs):
        self.note(logs, self.validated)


with scope():
    model = keras.Sequential([keras.Input((5, 7)), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-4), "mse", metrics=[Samples()])


def batches():
    return KerasDataset(dataset, 2, output=("x", "y"), shuffle=True)


def fit(data, stop_at=None, **options):
    model.fit(data, verbose=0, callbacks=[log := Log(stop_at)], **options)
    return log


data = batches()
log = fit(data, epochs=2, validation_data=batches())
assert log.trained == log.validated == STREAM[:12]
assert fit(data).trained == STREAM[12:18]
assert fit(data, stop_at=2).trained == STREAM[18:20]
assert fit(data).trained == STREAM[24:30]

log = fit(batches(), initial_epoch=2, epochs=4, validation_data=batches())
assert log.trained == log.validated == STREAM[12:24]

data = batches()
log = fit(data, epochs=5, steps_per_epoch=2, validation_data=batches(), validation_steps=1)
assert log.trained == STREAM[:10] and log.validated == STREAM[:30:6]
resumed = batches()
resumed.loader.load_state_dict(data.loader.state_dict())
for each in (copy.deepcopy(data), data, resumed):
    assert fit(each, epochs=2, steps_per_epoch=2).trained == STREAM[10:14]
assert fit(data).trained == STREAM[18:24]
assert fit(batches(), initial_epoch=4, epochs=7, steps_per_epoch=2).trained == STREAM[8:14]


def mix(batch_size):
    parts = sf.concat(dataset.split([6, 6], shuffle=False))
    return KerasDataset(parts, batch_size, output=("x", "y"), shuffle=True, weights=[1, 1], replacement=False)


# A mix gives each sample once through new weights, and through a resume with another batch size.
data, resumed, log = mix(2), mix(2 if replicas > 1 else 1), Log()
weigh = keras.callbacks.LambdaCallback(on_epoch_end=lambda *arguments: data.loader.set_weights([2, 2]))
model.fit(data, epochs=2, steps_per_epoch=2, verbose=0, callbacks=[log, weigh])
resumed.loader.load_state_dict(data.loader.state_dict())
rest = fit(resumed, initial_epoch=2, epochs=3, steps_per_epoch=4 // resumed.loader.batch_size)
assert sum(log.trained + rest.trained) == 2**12 - 1

# Keras cuts every second epoch short.
assert fit(batches(), epochs=4, steps_per_epoch=4).trained == STREAM[:12]
assert fit(batches(), initial_epoch=3, epochs=4, steps_per_epoch=4).trained == STREAM[10:14]

data = batches()
assert fit(data, epochs=4, steps_per_epoch=2, validation_data=data).trained == STREAM[:8]
data.loader.set_epoch(5)
assert [int((2 ** data[n][1]).sum()) for n in (3, 4, 0)] == [STREAM[33], STREAM[34], STREAM[30]]
assert fit(data).trained == STREAM[30:36]

inputs = KerasDataset(dataset, 2, output=("x",))
for steps in (2, None, None):
    expected = keras.ops.convert_to_numpy(model(dataset[: 2 * steps if steps else None]["x"]))
    np.testing.assert_allclose(model.predict(inputs, steps=steps, verbose=0), expected, atol=1e-4)

# A loop of one's own may begin and end epochs as Keras does.
data = batches()
for epoch in range(2):
    data.on_epoch_begin()
    assert [int((2 ** data[n][1]).sum()) for n in (5, 2, 0, 1, 4, 3)] == STREAM[6 * epoch :][:6]
    data.on_epoch_end()

for mistake in (lambda: data["x"], lambda: data[6], lambda: KerasDataset(dataset, 2, output="x", num_workers=2)):
    with pytest.raises(sf.Error):
        mistake()
spread = types.SimpleNamespace(auto_shard_dataset=True, num_data_shards=2)
with mock.patch("keras.distribution.distribution", lambda: spread), pytest.raises(sf.Error, match="auto_shard_dataset"):
    fit(data)
data.workers = 2
with pytest.raises(sf.Error, match="reads ahead by itself"):
    fit(data)
print("checked")
