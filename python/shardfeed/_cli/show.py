from typing import Any

import click
import numpy as np

from .._dataset import Dataset
from .._errors import InvalidError
from .._fields import Array, describe, is_string
from .._split import permuted
from .._text import optional, printable

# The histogram is of about this many values of each field, from at most this many samples.
VALUES, SAMPLES = 1 << 21, 2048


def _real(values: Any) -> Array:
    return np.asarray(np.abs(values) if np.iscomplexobj(values) else values, np.float64)


def _draw_sample(axes: Any, value: Any, label: str | None, limits: tuple[float, float]) -> None:
    if isinstance(value, str | bytes) or np.size(value) <= 1:
        text = (
            value
            if isinstance(value, str)
            else f"{len(value):,} bytes"
            if isinstance(value, bytes)
            else str(np.squeeze(value))
        )
        axes.text(0.5, 0.5, printable(f"{text}: {label}" if label else text)[:120], ha="center", va="center", wrap=True)
        axes.set_axis_off()
        return
    value = np.squeeze(value)
    if value.dtype == np.uint8 and value.ndim == 3 and 3 in (value.shape[0], value.shape[2]):
        axes.imshow(value if value.shape[2] == 3 else value.transpose(1, 2, 0))
        axes.set_axis_off()
        return
    while value.ndim > 2:  # the first plane along the shortest axis
        value = value.take(0, axis=int(np.argmin(value.shape)))
    value = _real(value)
    if value.ndim == 1 or min(value.shape) <= 8 < max(value.shape) // 4:
        axes.plot(value.T if value.shape[0] < value.shape[-1] else value, linewidth=0.7)
    else:
        axes.imshow(value, aspect="auto", interpolation="nearest", vmin=limits[0], vmax=limits[1])


def _draw_field(row: Any, dataset: Dataset, name: str, shown: Array, order: Array) -> None:
    field, one = dataset.fields[name], dataset.select(name)
    samples = one.__getitems__(order[: max(len(shown), VALUES // one._view.sample_bytes(name))].tolist())
    if is_string(field):
        values, title = np.array([len(sample[name]) for sample in samples], np.float64), "lengths"
    else:
        step = max(1, sum(np.size(sample[name]) for sample in samples) // VALUES) | 1
        values, title = np.concatenate([_real(np.ravel(sample[name])[::step]) for sample in samples]), "values"
    finite = values[np.isfinite(values)]
    limits = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    row[0].hist(
        finite,
        bins=40,
        range=limits
        if limits[1] - limits[0] > 1e-12 * abs(limits[0])
        else (limits[0] - 1 - abs(limits[0]) / 10, limits[1] + 1 + abs(limits[0]) / 10),
    )
    note = f", {1 - len(finite) / len(values):.1%} not finite" if len(finite) < len(values) else ""
    row[0].set_title(printable(f"{name[:40]}: {describe(field)}") + f"\n{title} of {len(samples):,} samples{note}")
    row[0].set_yticks([])
    classes = (
        dataset.metadata.get("classes") if name == "label" and field.dtype.kind in "iu" and not field.shape else None
    )
    for axes, index in zip(row[1:], shown.tolist(), strict=True):
        value = one[index][name]
        _draw_sample(
            axes,
            value,
            str(classes[value]) if isinstance(classes, list) and 0 <= value < len(classes) else None,
            limits,
        )


@click.command(short_help="Draw some samples, to check a conversion by eye.")
@click.argument("dataset")
@click.option("-o", "--output", required=True, metavar="PNG", help="The picture to write.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Draw only these.  [default: the first 12]")
@click.option("--samples", type=click.IntRange(1, 32), default=5, show_default=True, help="How many to draw.")
@click.option("--seed", type=click.IntRange(0, 2**63), default=0, show_default=True, help="Picks the samples.")
def show(dataset: str, output: str, fields: tuple[str, ...], samples: int, seed: int) -> None:
    """Draws a row per field: its histogram, then random samples as images, heat maps, curves or text.

    \b
    Example:
      shardfeed show train.sf -o look.png
    """
    matplotlib = optional("matplotlib", "show", "shardfeed show")
    data = Dataset(dataset)
    if not len(data):
        raise InvalidError(f"{dataset} has no samples to show.")
    data = data.select(*(fields or list(data.fields)[:12]))
    order = permuted(np.arange(min(len(data), SAMPLES)), len(data), seed)
    shown = np.sort(order[:samples])
    # Names are text, never mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8}):
        size = (2.6 * (len(shown) + 1), 2.4 * len(data.fields) + 0.3)
        figure = optional("matplotlib.figure", "show", "shardfeed show").Figure(size, layout="constrained")
        grid = figure.subplots(len(data.fields), len(shown) + 1, squeeze=False)
        for row, name in zip(grid, data.fields, strict=True):
            _draw_field(row, data, name, shown, order)
        for axes, index, source in zip(grid[0][1:], shown, data.source_of(shown), strict=True):
            axes.set_title(f"sample {index}\n{printable(source)[-32:]}")
        figure.savefig(output, format="png", dpi=100)
    click.echo(printable(f"wrote {output}"))
