import os
import shutil

import pytest


def require(*programs):
    """Skips the test when a program is missing, except in CI, where that is a failure."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {', '.join(missing)}")
