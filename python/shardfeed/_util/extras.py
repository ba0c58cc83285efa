"""Libraries that only an extra installs."""

import importlib
from typing import Any

from shardfeed._errors import MissingExtraError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Imports a library that comes with an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs {module}. Install it: pip install 'shardfeed[{extra}]'") from error
