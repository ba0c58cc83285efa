"""The fields job with tf.data under MultiWorkerMirroredStrategy. Start it on each worker, with TF_CONFIG set.

    python train_tensorflow.py 'train/*.h5' train.sf

Each file has the arrays epsilon (height, width) and field (channels, height, width).
"""

import sys

import keras
import shardfeed as sf
import tensorflow as tf
from shardfeed.integrations.tensorflow import tf_dataset

strategy = tf.distribute.MultiWorkerMirroredStrategy()
train = sf.convert(*sys.argv[1:], per_file=True)  # one worker converts, and the others wait for it
inputs, targets = train.stats("epsilon"), train.stats("field", channel_axis=0)
transforms = {
    "epsilon": sf.Standardize(inputs.mean, inputs.std),
    "field": [sf.MinMax(targets.min, targets.max, to=(-1, 1)), sf.Permute(1, 2, 0)],
}
batches = tf_dataset(train, 4, output=("epsilon", "field"), strategy=strategy, shuffle=True, transforms=transforms)
# The dataset is this worker's share already, so the strategy must not cut its batches again.
distributed = strategy.distribute_datasets_from_function(lambda _: batches)

with strategy.scope():
    shape = train.fields["epsilon"].shape
    model = keras.Sequential(
        [keras.Input(shape), keras.layers.Reshape((*shape, 1)), keras.layers.Dense(len(targets.min))]
    )
    optimizer = keras.optimizers.SGD(0.3)
    optimizer.build(model.trainable_variables)


def step(epsilon: tf.Tensor, field: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(epsilon) - field) ** 2) / strategy.num_replicas_in_sync
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


train_step = tf.function(lambda batch: strategy.reduce("sum", strategy.run(step, args=batch), axis=None))
for epoch in range(4):
    losses = [float(train_step(batch)) for batch in distributed]
    print(f"epoch {epoch}: {len(losses)} steps, loss {sum(losses) / len(losses):.6f}")
