"""`tf.data`, also under a distribution strategy."""

from typing import Any

import tensorflow as tf

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field
from shardfeed._loader.output import arrange
from shardfeed._util.text import brief

from ._batches import numpy_loader

__all__ = ["tf_dataset"]


def _spec(field: Field, batch: int | None) -> Any:
    return tf.TensorSpec((batch, *field.shape), tf.string if field.dtype.kind in "US" else tf.as_dtype(field.dtype))


def _spec_like(value: Any) -> Any:
    """Of what the user's functions have returned once. Any size may be another in the next batch."""
    if isinstance(value, dict):
        return {name: _spec_like(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_spec_like, value))
    found = tf.convert_to_tensor(value)
    return tf.TensorSpec([None] * len(found.shape), found.dtype)


def _first_batch(dataset: Dataset, batch_size: int | None, output: Any, options: dict[str, Any]) -> Any:
    """It leaves a batch sampler alone, which may give its batches only once."""
    lists = {"batch_sampler": [range(min(2, len(dataset)))]} if options.get("batch_sampler") is not None else {}
    with numpy_loader(dataset, batch_size, output, options | lists | {"workers": 0}) as loader:
        for batch in loader:
            return batch
    raise InvalidError("the loader has no batch, so the types that its functions return are unknown.")


def _worker(strategy: Any) -> tuple[int, int]:
    """This process's place among a strategy's workers."""
    if not (resolver := strategy.cluster_resolver) or not (jobs := resolver.cluster_spec().as_dict()):
        return 0, 1
    chiefs = len(jobs.get("chief", ()))
    return resolver.task_id + (chiefs if resolver.task_type == "worker" else 0), chiefs + len(jobs.get("worker", ()))


def tf_dataset(
    dataset: Dataset, batch_size: int | None = None, *, output: Any = None, strategy: Any = None, **options: Any
) -> Any:
    """Returns a `tf.data.Dataset` with known shapes and length. Each iteration over it is one epoch.

    Args:
        dataset: An `sf.Dataset`.
        batch_size: The samples in a batch, on each worker, as for `sf.Loader`.
        output: A field's name, or nested tuples and dicts of names. By default a batch is a dict of all.
        strategy: A `tf.distribute.Strategy`; by default that of the current scope. This worker then gets its share.
        options: Other arguments of `sf.Loader`.

    Example:
        >>> len(tf_dataset(sf.Dataset("data.sf"), 100, output=("x", "y"), shuffle=True))
        5
    """
    if strategy is not None and not isinstance(strategy, tf.distribute.Strategy):
        raise WrongTypeError(f"strategy must be a tf.distribute.Strategy, not {brief(strategy)}.")
    strategy = strategy or (tf.distribute.get_strategy() if tf.distribute.has_strategy() else None)
    if strategy is not None and "rank" not in options:
        options["rank"], options["world_size"] = _worker(strategy)
    loader = numpy_loader(dataset, batch_size, output, options)
    full = loader._sampling.full_size
    if loader._engine.settings.functions:
        signature = _spec_like(_first_batch(dataset, batch_size, output, options))
    else:
        specs = {name: _spec(field, full) for name, field in loader._engine.reader.entries.items()}
        signature = specs if output is None else arrange(output, specs)
    batches = tf.data.Dataset.from_generator(loader.__iter__, output_signature=signature)
    settings = tf.data.Options()
    settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if loader._sampling.is_sized:
        batches = batches.apply(tf.data.experimental.assert_cardinality(len(loader)))
    return batches.with_options(settings)
