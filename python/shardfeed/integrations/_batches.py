"""What the adapters share."""

import inspect
from typing import Any

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._loader.loader import Loader


def numpy_loader(dataset: Dataset, batch_size: int, output: Any, options: dict[str, Any]) -> Loader:
    if "to" in options:
        raise InvalidError("an adapter always takes NumPy batches from its loader. Leave out to=.")
    known = inspect.signature(Loader).parameters
    if unknown := [name for name in options if name not in known]:
        raise WrongTypeError(
            f"an adapter passes its other arguments to sf.Loader, which has no {unknown[0]}=. "
            f"It has {', '.join(list(known)[2:])}."
        )
    return Loader(dataset, batch_size, output=output, to="numpy", **options)
