"""What a download or a clone leaves in place of the file that was wanted."""

import re

from aotc.errors import InputError

_STAND_INS = {
    rb"version https://git-lfs": "This is a Git LFS pointer, not the {} itself. Fetch that with `git lfs pull`.",
    rb"(?i)\s*(<(!--|\?xml)[^>]*>\s*)*<(!doctype html|html|head)": (
        "This is a web page, not the {} that it links to. Download the file itself: on GitHub, use the Raw button."
    ),
}


def refuse_stand_in(contents: bytes, wanted: str) -> None:
    for signature, message in _STAND_INS.items():
        if re.match(signature, contents[:4096].removeprefix(b"\xef\xbb\xbf")):
            raise InputError(message.format(wanted))
