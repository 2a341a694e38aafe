"""Loads every family of cases."""

from __future__ import annotations

import difflib
import importlib
import math
from collections.abc import Sequence

from twinstep.check.cases.case import TABLE, Case, Entry
from twinstep.check.findings import UsageError

_FAMILIES = "elementwise special reduce search matmul shape index creation linalg"
_FAMILIES += " activation norm loss window draws patterns inner_ops bad_input"
for _family in _FAMILIES.split():
    importlib.import_module(f"{__package__}.{_family}")


def entries(names: Sequence[str] = ()) -> list[Entry]:
    """Return the entries with these names, or all. "softmax" also finds nn.functional.softmax."""
    found: dict[str, Entry] = {}
    for name in names:
        plain = name.removeprefix("F.").removesuffix("_grad")
        matches = {key: x for key, x in TABLE.items() if f".{key}".endswith(f".{plain}")}
        if not matches:
            close = difflib.get_close_matches(name, [key.rpartition(".")[2] for key in TABLE])
            hint = f"; did you mean {' or '.join(close)}?" if close else ""
            raise UsageError(f"there are no cases for {name!r}{hint}")
        found |= matches
    return list((found or TABLE).values())


def cases_of(entry: Entry, seed: int, full: bool) -> list[Case]:
    """Return all of an entry's cases, or a sample that grows with the number of its forms."""
    return entry.cases(seed) if full else entry.sample(seed, 1 + math.isqrt(len(entry.forms)) // 2)
