import subprocess
import sys
from pathlib import Path

from tests.support.commands import aotc_command

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_operator_page_is_current():
    # In a process of its own, where no test has defined an operator.
    generated = subprocess.run([sys.executable, "-m", "aotc", "ops"], capture_output=True, text=True, check=True).stdout
    assert PAGE.read_text(encoding="utf-8") == generated, "run `aotc ops > docs/operators.md`"


def test_one_operator():
    text = aotc_command("ops", "mirror_pad").stdout
    assert "mirror_pad(%x, padding, mode=reflect)" in text and "none is negative" in text and "conv2d" not in text


def test_an_unknown_operator():
    outcome = aotc_command("ops", "conv2")
    assert outcome.status == 2 and "Did you mean 'conv2d'" in outcome.stderr
