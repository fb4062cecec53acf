"""An ahead-of-time compiler from trained neural networks to standalone C.

The names in `__all__` are the public API, and keep working in later releases. So are the submodules `builder` and
`plugin`. All others are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from aotc.errors import AotcError, BudgetError, InputError, ToolError
from aotc.options import Options

if TYPE_CHECKING:
    from aotc import builder, plugin
    from aotc.api.boards import boards
    from aotc.api.calibrating import calibrate
    from aotc.api.checking import check
    from aotc.api.compiling import compile
    from aotc.api.explaining import explain
    from aotc.api.hooks import hook
    from aotc.api.imaging import image
    from aotc.api.inspecting import inspect
    from aotc.api.profiling import profile
    from aotc.api.projects import project
    from aotc.api.running import run
    from aotc.api.verifying import verify

__version__ = "0.1.0"
__all__ = [
    "AotcError",
    "BudgetError",
    "InputError",
    "Options",
    "ToolError",
    "boards",
    "builder",
    "calibrate",
    "check",
    "compile",
    "explain",
    "hook",
    "image",
    "inspect",
    "plugin",
    "profile",
    "project",
    "run",
    "verify",
]

# Imported on first use, so that `aotc --help` does not wait for numpy.
_MODULES = {
    "boards": "aotc.api.boards",
    "calibrate": "aotc.api.calibrating",
    "check": "aotc.api.checking",
    "compile": "aotc.api.compiling",
    "explain": "aotc.api.explaining",
    "hook": "aotc.api.hooks",
    "image": "aotc.api.imaging",
    "inspect": "aotc.api.inspecting",
    "profile": "aotc.api.profiling",
    "project": "aotc.api.projects",
    "run": "aotc.api.running",
    "verify": "aotc.api.verifying",
}


def __getattr__(name: str) -> Any:
    if name in ("builder", "plugin"):
        return importlib.import_module(f"aotc.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'aotc' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
