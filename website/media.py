"""Moves what a page embeds into files, so that a browser fetches each only when it is needed."""

import hashlib
import io
import re
from urllib.request import urlopen

from PIL import Image

_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg", "application/pdf": "pdf", "text/plain": "txt"}
_EMBEDDED = re.compile(
    rf'(?P<before>src=|href=|[\[,])"(?P<uri>data:(?P<type>{"|".join(_SUFFIXES)});'
    r'(?:base64,[A-Za-z0-9+/=]+|charset=utf-8,[\w%,:=.~-]*))"'
)


def with_media_apart(path: str, page: str) -> dict[str, str | bytes]:
    """Return a page and the files that it embedded, by their paths on the site."""
    folder = path[: path.rfind("/") + 1]
    files: dict[str, str | bytes] = {}

    def moved(found: re.Match[str]) -> str:
        with urlopen(found["uri"]) as embedded:
            content: bytes = embedded.read()
        name = f"media/{hashlib.sha256(content).hexdigest()[:12]}.{_SUFFIXES[found['type']]}"
        files[folder + name] = content
        if found["before"] != "src=":
            return f'{found["before"]}"{name}"'

        # With its size known, a picture that arrives late moves nothing on the page.
        width, height = Image.open(io.BytesIO(content)).size
        return f'src="{name}" width="{width}" height="{height}" loading="lazy" fetchpriority="low"'

    files[path] = _EMBEDDED.sub(moved, page)
    return files
