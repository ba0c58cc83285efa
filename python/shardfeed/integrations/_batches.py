"""What the adapters share."""

from typing import Any

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError
from shardfeed._loader.loader import Loader


def numpy_loader(dataset: Dataset, batch_size: int | None, output: Any, options: dict[str, Any]) -> Loader:
    if "to" in options:
        raise InvalidError("an adapter always takes NumPy batches from its loader. Leave out to=.")
    return Loader(dataset, batch_size, output=output, to="numpy", **options)
