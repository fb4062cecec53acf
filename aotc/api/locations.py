"""Where in the Python source something is defined."""

import inspect
from pathlib import Path
from typing import Any

import aotc


def location(definition: Any) -> str:
    """`file:line` of a class or function, from the package's own folder on if it is aotc's."""
    try:
        path, line = Path(inspect.getfile(definition)), inspect.getsourcelines(definition)[1]
    except (OSError, TypeError):  # a plugin's, or made at run time
        return "(no source file)"
    root = Path(aotc.__file__).parents[1]
    return f"{path.relative_to(root).as_posix() if path.is_relative_to(root / 'aotc') else path}:{line}"
