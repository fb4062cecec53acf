import re
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "sounds" / "demo.py"


def test_the_demo_verifies_and_hears_each_sound_once_and_in_time(tmp_path):
    result = subprocess.run([sys.executable, DEMO, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "PASSED: 40 of 40 cases match the reference bit for bit" in result.stdout
    assert "100.00% on the device" in result.stdout
    heard = re.findall(r"At (\S+) s the compiled C hears: (\w+)", result.stdout)
    assert [name for _, name in heard] == ["knock", "whistle", "alarm"]
    assert all(0 < float(seconds) - start <= 1 for (seconds, _), start in zip(heard, (0.5, 2.3, 4.1), strict=True))
