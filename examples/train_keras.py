"""Keras 3, on any backend.

    python train_keras.py DATASET

DATASET has the fields x (a vector of float32) and y (int64, below 4).
"""

import sys

import keras
import shardfeed as sf
from shardfeed.integrations.keras import KerasDataset

train, val = sf.Dataset(sys.argv[1]).split([0.8, 0.2])
model = keras.Sequential([keras.Input(train.fields["x"].shape), keras.layers.Dense(4, activation="softmax")])
model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(
    KerasDataset(train, 32, output=("x", "y"), shuffle=True),
    validation_data=KerasDataset(val, 32, output=("x", "y")),
    epochs=3,
    verbose=0,
)
print(f"accuracy {history.history['val_accuracy'][-1]:.3f}")
