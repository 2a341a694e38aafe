"""Fetching pretrained weights, as model definitions do when `pretrained` is set."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from twinstep.framework.errors import op_error
from twinstep.serialization.atomic import atomic_write

__all__ = ["get_weights_path_from_url"]

_PATIENCE_SECONDS = 60


def _matches(path: Path, md5sum: str | None) -> bool:
    with path.open("rb") as file:
        return md5sum is None or hashlib.file_digest(file, "md5").hexdigest() == md5sum


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """Return the file's path under `~/.cache/twinstep/weights`, downloading it if need be."""
    from urllib.request import urlopen

    op, address = "get_weights_path_from_url", urlsplit(url)
    if address.scheme not in ("http", "https"):
        raise op_error(ValueError, op, f"{url!r} is no HTTP address")
    name = f"{hashlib.sha256(url.encode()).hexdigest()[:16]}-{Path(address.path).name}"
    path = Path.home() / ".cache" / "twinstep" / "weights" / name
    if not (path.is_file() and _matches(path, md5sum)):
        with urlopen(url, timeout=_PATIENCE_SECONDS) as source, atomic_write(path) as file:
            shutil.copyfileobj(source, file)
            file.flush()
            if source.length or not _matches(Path(file.name), md5sum):
                raise op_error(OSError, op, f"{url!r} was cut short or has another checksum")
    return str(path)
