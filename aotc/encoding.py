"""Bytes become text here."""

from json import detect_encoding


def decode(contents: bytes, errors: str = "replace") -> str:
    """UTF-8, 16 or 32, with or without a byte order mark. Of a legacy code page, ASCII survives."""
    return contents.decode(detect_encoding(contents), errors)
