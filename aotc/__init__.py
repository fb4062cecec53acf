"""An ahead-of-time compiler from quantized neural networks to standalone C.

The names in `__all__` are the public API, and keep working in later releases. All submodules are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from aotc.errors import AotcError, BudgetError, InputError, ToolError
from aotc.options import Options

if TYPE_CHECKING:
    from aotc.api.compiling import compile

__version__ = "0.1.0"
__all__ = ["AotcError", "BudgetError", "InputError", "Options", "ToolError", "compile"]

# Imported on first use, so that `aotc --help` does not wait for numpy.
_MODULES = {"compile": "aotc.api.compiling"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'aotc' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
