"""Images and sounds, for a model that was loaded with `mmproj`."""

import base64
from pathlib import Path

from ._abi import Json, StrPath

# A file's bytes, or its path.
Media = bytes | StrPath


def to_base64(file: Media) -> str:
    return base64.b64encode(file if isinstance(file, bytes) else Path(file).read_bytes()).decode()


def image(file: Media) -> Json:
    """A part for the list that is a message's content."""
    return {"type": "image_url", "image_url": {"url": to_base64(file)}}


def audio(file: Media) -> Json:
    """A part for the list that is a message's content."""
    return {"type": "input_audio", "input_audio": {"data": to_base64(file)}}
