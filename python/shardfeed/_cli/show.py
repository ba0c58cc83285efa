from typing import Any

import click
import numpy as np

from shardfeed._dataset.dataset import Dataset
from shardfeed._dataset.split import permuted
from shardfeed._errors import InvalidError
from shardfeed._fields import Array, Field, describe, is_string
from shardfeed._storage.meaning import UNKNOWN, Meaning
from shardfeed._util.extras import import_extra
from shardfeed._util.text import listing, printable
from shardfeed._view import view_meanings

# The histogram is of about this many values of each field, from at most this many samples.
VALUES = 1 << 21
SAMPLES = 2048
DEFAULT_FIELDS = 12
# A plane is drawn as curves if it has at most so many, and they are far longer than that.
MOST_CURVES = 8
# In inches.
CELL_WIDTH = 2.6
CELL_HEIGHT = 2.4
TITLE_HEIGHT = 0.3
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def _real(values: Any) -> Array:
    return np.asarray(np.abs(values) if np.iscomplexobj(values) else values, np.float64)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return str(np.squeeze(value))


def _draw_mask(axes: Any, mask: Array) -> None:
    """A label has the same colour in every picture, and neighbouring numbers have unlike ones."""
    from matplotlib.colors import hsv_to_rgb

    labels, places = np.unique(mask, return_inverse=True)
    colours = hsv_to_rgb(np.stack([labels * _GOLDEN_RATIO % 1, 0.9 - labels % 3 / 4, labels != 0], axis=-1))
    axes.imshow(colours[places.reshape(mask.shape)], interpolation="nearest")
    axes.set_xlabel(f"labels {listing(labels.tolist(), 6)}")
    axes.set_xticks([])
    axes.set_yticks([])


def _draw_sample(axes: Any, value: Any, label: str | None, limits: tuple[float, float]) -> None:
    if isinstance(value, str | bytes) or np.size(value) <= 1:
        text = f"{_as_text(value)}: {label}" if label else _as_text(value)
        axes.text(0.5, 0.5, printable(text)[:120], ha="center", va="center", wrap=True)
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
    if value.ndim == 1 or min(value.shape) <= MOST_CURVES < max(value.shape) // 4:
        axes.plot(value.T if value.shape[0] < value.shape[-1] else value, linewidth=0.7)
    else:
        axes.imshow(value, aspect="auto", interpolation="nearest", vmin=limits[0], vmax=limits[1])


def _widened(low: float, high: float) -> tuple[float, float]:
    """A range that can be cut into bins, even if all values are the same."""
    if high - low > 1e-12 * abs(low):
        return low, high
    margin = 1 + abs(low) / 10
    return low - margin, high + margin


def _draw_histogram(axes: Any, name: str, field: Field, samples: list[Any]) -> tuple[float, float]:
    """Returns the least and the greatest finite value."""
    if is_string(field):
        title = "lengths"
        values = np.array([len(sample) for sample in samples], np.float64)
    else:
        title = "values"
        step = max(1, sum(map(np.size, samples)) // VALUES) | 1  # odd, so as not to keep step with even axes
        values = np.concatenate([_real(np.ravel(sample)[::step]) for sample in samples])
    finite = values[np.isfinite(values)]
    limits = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    axes.hist(finite, bins=40, range=_widened(*limits))
    note = f", {1 - len(finite) / len(values):.1%} not finite" if len(finite) < len(values) else ""
    axes.set_title(printable(f"{name[:40]}: {describe(field)}") + f"\n{title} of {len(samples):,} samples{note}")
    axes.set_yticks([])
    return limits


def _class_name(field: Field, meaning: Meaning, value: Any) -> str | None:
    if field.dtype.kind in "iu" and not field.shape and 0 <= value < len(meaning.classes):
        return meaning.classes[int(value)]
    return None


def _draw_field(row: Any, dataset: Dataset, name: str, shown: Array, order: Array) -> None:
    one, field = dataset.select(name), dataset.fields[name]
    meaning = view_meanings(one._view).get(name, UNKNOWN)
    count = max(len(shown), VALUES // one._view.decoded_bytes(name))
    samples = [sample[name] for sample in one.__getitems__(order[:count].tolist())]
    limits = _draw_histogram(row[0], name, field, samples)
    for axes, index in zip(row[1:], shown.tolist(), strict=True):
        value = one[index][name]
        if meaning.is_mask and field.dtype.kind in "biu" and np.ndim(value) == 2 and value.size:
            _draw_mask(axes, value)
        else:
            _draw_sample(axes, value, _class_name(field, meaning, value), limits)


@click.command(short_help="Draw some samples, to check a conversion by eye.")
@click.argument("dataset")
@click.option("-o", "--output", required=True, metavar="PNG", help="The picture to write.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Draw only these.  [default: the first 12]")
@click.option("--samples", type=click.IntRange(1, 32), default=5, show_default=True, help="How many to draw.")
@click.option("--seed", type=click.IntRange(0, 2**63), default=0, show_default=True, help="Picks the samples.")
def show(dataset: str, output: str, fields: tuple[str, ...], samples: int, seed: int) -> None:
    """Draws a row per field: its histogram, then random samples as images, masks, heat maps, curves or text.

    \b
    Example:
      shardfeed show train.sf -o look.png
    """
    matplotlib = import_extra("matplotlib", "show", "shardfeed show")
    data = Dataset(dataset)
    if not len(data):
        raise InvalidError(f"{dataset} has no samples to show.")
    data = data.select(*(fields or list(data.fields)[:DEFAULT_FIELDS]))
    order = permuted(np.arange(min(len(data), SAMPLES)), len(data), seed)
    shown = np.sort(order[:samples])
    # Names are text, never mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8}):
        size = (CELL_WIDTH * (len(shown) + 1), CELL_HEIGHT * len(data.fields) + TITLE_HEIGHT)
        figure = import_extra("matplotlib.figure", "show", "shardfeed show").Figure(size, layout="constrained")
        grid = figure.subplots(len(data.fields), len(shown) + 1, squeeze=False)
        for row, name in zip(grid, data.fields, strict=True):
            _draw_field(row, data, name, shown, order)
        for axes, index, source in zip(grid[0][1:], shown, data.source_of(shown), strict=True):
            axes.set_title(f"sample {index}\n{printable(source)[-32:]}")
        figure.savefig(output, format="png", dpi=100)
    click.echo(printable(f"wrote {output}"))
