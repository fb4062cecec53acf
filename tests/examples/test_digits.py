import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "digits" / "demo.py"


def test_the_demo_verifies_and_reads_the_digits(tmp_path):
    result = subprocess.run([sys.executable, DEMO, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "PASSED: 10 of 10" in result.stdout
    assert "right on 10 of 10" in result.stdout
