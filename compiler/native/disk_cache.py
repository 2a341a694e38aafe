"""Object code kept between processes. Any trouble with the disk only costs a compilation."""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

# Entries are spread over 256 shards, each bounded alone, so that a write scans few files.
SHARD_BYTES = 1024 * 1024
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read(key: str) -> bytes | None:
    """The code stored under a hexadecimal key; None if it is absent or damaged."""
    with contextlib.suppress(OSError):
        path = _shard(key) / key
        entry = path.read_bytes()
        code = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] == _checksum(key, code):
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                os.utime(path)
            return code
    return None


def write(key: str, code: bytes) -> None:
    """Store code atomically, and drop the least recently used entries beyond the bound."""
    with contextlib.suppress(OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        shard = _shard(key)
        shard.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=shard, delete=False) as draft:
            draft.write(_checksum(key, code) + code)
        os.replace(draft.name, shard / key)
        _trim(shard)


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.environ.get("TWINSTEP_CACHE_DIR") or os.path.join(caches, "twinstep")
    return Path(os.path.expanduser(root), f"kernels-{os.geteuid()}")


def _shard(key: str) -> Path:
    # Whoever can write here can run code as this user. A link is refused too: it may be replaced.
    folder = _folder()
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private to this user")
    return folder / key[:2]


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _trim(shard: Path) -> None:
    total = 0
    for entry in sorted(os.scandir(shard), key=lambda entry: -entry.stat().st_mtime_ns):
        total += max(entry.stat().st_size, _BLOCK_BYTES)
        if total > SHARD_BYTES:
            os.unlink(entry)
