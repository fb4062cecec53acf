"""Compiles with whichever aotc is on the path, through its public API alone. A request or a reply is a line of JSON."""

import contextlib
import json
import sys
import tempfile
import time
import traceback
from typing import Any

import aotc


def reply(model: str, options: dict[str, Any]) -> dict[str, Any]:
    try:
        compile = aotc.compile  # whose import is no part of the time
        with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(sys.stderr):
            start = time.process_time()
            paths = compile(model, output, **options).files
            seconds = time.process_time() - start
            return {"files": {path.name: path.read_text(encoding="utf-8") for path in paths}, "seconds": seconds}
    except (aotc.InputError, aotc.BudgetError) as error:
        return {"refusal": str(error).replace(model, "MODEL")}
    except Exception:
        return {"crash": traceback.format_exc()}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(reply(**json.loads(line))), flush=True)
