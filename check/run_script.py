"""Runs unedited Paddle code, with `paddle` resolved to twinstep."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


def _is_paddle(name: str) -> bool:
    return name.partition(".")[0] == "paddle"


def _counterpart(name: str) -> str:
    return "twinstep" + name.removeprefix("paddle")


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports `paddle.x` as the very module `twinstep.x`, so that no class exists twice."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _is_paddle(name):
            return None
        if _counterpart(name) not in sys.modules and not importlib.util.find_spec(
            _counterpart(name)
        ):
            raise ModuleNotFoundError(f"twinstep does not provide the module {name!r}", name=name)
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_counterpart(module.__name__))


def _take_paddle_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_paddle(name)}


@contextmanager
def paddle_alias() -> Iterator[None]:
    """Make `import paddle` give twinstep in a `with` block; a real Paddle returns afterwards."""
    real, finder = _take_paddle_modules(), _Alias()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _take_paddle_modules()
        sys.modules.update(real)


def run_script(path: str | os.PathLike[str], args: Sequence[str] = ()) -> None:
    """Run a script as `python path *args` would. Its exceptions and exit status pass through."""
    script = os.fspath(path)
    if not Path(script).is_file():
        raise SystemExit(f"twinstep run: there is no file {script!r}")
    argv, search_path = sys.argv, list(sys.path)
    sys.argv = [script, *args]
    sys.path.insert(0, str(Path(script).resolve().parent))
    try:
        with paddle_alias():
            runpy.run_path(script, run_name="__main__")
    finally:
        sys.argv, sys.path[:] = argv, search_path
