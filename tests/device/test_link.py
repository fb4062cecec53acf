import os
from contextlib import closing

import pytest

from aotc.device.link import SerialLink
from aotc.errors import InputError, ToolError

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs pseudo-terminals")


def plug_in(path):
    """A serial device appears at `path`. Returns its far end."""
    far, near = os.openpty()
    path.symlink_to(os.ttyname(near))
    os.close(near)
    return far


def test_a_missing_port_lists_those_present(tmp_path):
    with pytest.raises(ToolError, match=r"does not exist.*Serial ports present"):
        SerialLink(str(tmp_path / "ttyACM9"), 115200).open()


def test_a_file_is_not_a_port(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(ToolError, match="does not work as a serial port"):
        SerialLink(str(tmp_path / "notes"), 115200).open()


def test_an_unknown_url_is_bad_input():
    with pytest.raises(InputError, match="pyserial URL"):
        SerialLink("pigeon://loft", 115200)


def test_a_busy_port_says_so(tmp_path):
    far = plug_in(port := tmp_path / "tty")
    with closing(SerialLink(str(port), 115200)) as monitor:
        monitor.open()
        with pytest.raises(ToolError, match="busy"):
            SerialLink(str(port), 115200).open()
    os.close(far)


def test_a_port_that_vanishes_is_opened_again_when_it_returns(tmp_path):
    far = plug_in(port := tmp_path / "tty")
    with closing(SerialLink(str(port), 115200)) as link:
        link.open()
        os.close(far)
        port.unlink()
        link.write(b"lost")
        assert link.read() == b""
        assert "does not exist" in link.trouble()

        far = plug_in(port)
        link.write(b"found")
        assert (os.read(far, 16), link.trouble()) == (b"found", None)
    os.close(far)
