"""A checksum after the end of a pickle, where other readers never look."""

from __future__ import annotations

import os
import zlib
from typing import BinaryIO

_MARK = b"twinstep crc32 "
_LENGTH = len(_MARK) + 4
_CHUNK = 1 << 20


class SummingWriter:
    """Passes writes on to `file`, and can end it with their checksum."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._sum = file, 0

    def write(self, data: bytes) -> int:
        """Write `data`."""
        self._sum = zlib.crc32(data, self._sum)
        return self._file.write(data)

    def seal(self) -> None:
        """Write the checksum of all that came before."""
        self._file.write(_MARK + self._sum.to_bytes(4))


def verify(file: BinaryIO) -> None:
    """Raise if the file has a checksum that does not match, and leave it at its start."""
    body = file.seek(max(file.seek(0, os.SEEK_END) - _LENGTH, 0))
    seal = file.read()
    file.seek(0)
    if seal.startswith(_MARK):
        total = 0
        for start in range(0, body, _CHUNK):
            total = zlib.crc32(file.read(min(_CHUNK, body - start)), total)
        if seal != _MARK + total.to_bytes(4):
            raise ValueError("its checksum does not match, so it has been damaged")
        file.seek(0)
