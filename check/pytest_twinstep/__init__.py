"""A pytest plugin: each custom op that a test module defines or imports becomes a set of tests.

It is a package of its own, so that test runs that do not use twinstep never import it.
"""

from __future__ import annotations

import sys
from typing import Any

import pytest


def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: Any
) -> list[pytest.Item] | None:
    """Collect the generated cases of a user's op, or of what `cases_for` returned."""
    registry = sys.modules.get("twinstep.framework.registry")
    if registry is None:
        return None
    custom = sys.modules.get("twinstep.check.cases.custom")
    if (issubclass(type(obj), registry.Op) and not vars(obj)["builtin"]) or (
        custom is not None and type(obj) is custom.CustomCases
    ):
        from twinstep.check.collection import tests_of

        return list(tests_of(collector, name, obj))
    return None
