"""The optional packages, which are imported where they are first needed."""

import importlib
from typing import Any


def require(module: str, purpose: str) -> Any:
    """Import a module of an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}: run `pip install {package}`", name=package
        ) from error
