"""JAX takes NumPy batches, and torch is never imported.

    python train_jax.py DATASET

DATASET has the fields x (a vector of float32) and y (int64, below 4).
"""

import sys

import jax
import jax.numpy as jnp
import shardfeed as sf


@jax.jit
def step(weights: jax.Array, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    loss, gradient = jax.value_and_grad(lambda w: -jax.nn.log_softmax(x @ w)[jnp.arange(len(y)), y].mean())(weights)
    return weights - 0.2 * gradient, loss


dataset = sf.Dataset(sys.argv[1])
weights = jnp.zeros((*dataset.fields["x"].shape, 4))
# drop_last keeps every batch one shape, so `step` is compiled once.
loader = sf.Loader(dataset, 32, shuffle=True, drop_last=True, to="numpy", output=("x", "y"))
for _ in range(3):
    for x, y in loader:
        weights, loss = step(weights, x, y)
print(f"loss {loss:.3f}")
