"""Building Programs by hand: static mode, the default Programs and their inputs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from twinstep.framework import dtypes
from twinstep.framework.builder import Builder
from twinstep.framework.context import Context, context, using
from twinstep.framework.dtypes import Array, DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program
from twinstep.framework.mode import T
from twinstep.framework.operands import as_size
from twinstep.framework.sizes import Extent, new_symbol
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType, tensor_type
from twinstep.framework.variable import Var
from twinstep.framework.views import assign, root_of


class StaticMode(Builder):
    """Builds a main Program. Running `startup` puts new state back to its first value."""

    def __init__(self, program: Program, startup: Program) -> None:
        super().__init__(program)
        self.startup = startup

    def create_state(self, make: Callable[[], T]) -> T:
        """Make the tensor now, and have the startup Program store the same value."""
        tensor = super().create_state(make)
        first_value = Context.mode.read(tensor)
        with using(mode=Builder(self.startup), recording=False):
            assign(tensor, context.mode.constant(first_value))
        return tensor

    def immediately(self) -> AbstractContextManager[object]:
        """Leave the Program, so that state is read and written now."""
        return using(mode=Context.mode)

    def read(self, tensor: Tensor) -> Array:
        """Return a constant, or the value that a parameter has now."""
        return super().read(tensor) if _symbolic(tensor) else Context.mode.read(tensor)

    def can_read(self, tensor: Tensor) -> bool:
        """Tell whether `tensor` is a constant or comes from outside the Program."""
        return not _symbolic(tensor) or super().can_read(tensor)


def _symbolic(tensor: Tensor) -> bool:
    return isinstance(root_of(tensor)._data, Var)


class _Defaults(threading.local):
    """The Programs that this thread builds; the class attribute serves outside any guard."""

    mode = StaticMode(Program(), Program())


_defaults = _Defaults()


def enable_static() -> None:
    """From now on, append this thread's ops to the default main Program."""
    context.mode = _defaults.mode


def disable_static(place: object = None) -> None:
    """Go back to eager mode."""
    context.mode = Context.mode


def in_dynamic_mode() -> bool:
    """Tell whether ops give values at once. A traced function behaves as if they did."""
    return not isinstance(context.mode, StaticMode)


def default_main_program() -> Program:
    """Return the Program that static mode appends to."""
    return _defaults.mode.program


def default_startup_program() -> Program:
    """Return the Program that initialises the parameters made in static mode."""
    return _defaults.mode.startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Append ops to `main_program` in a `with` block, whether or not static mode is on."""
    before = _defaults.mode
    startup = before.startup if startup_program is None else startup_program
    if not (isinstance(main_program, Program) and isinstance(startup, Program)):
        raise op_error(TypeError, "program_guard", "expected Programs", main_program, startup)
    _defaults.mode = StaticMode(main_program, startup)
    try:
        with using(mode=_defaults.mode):
            yield
    finally:
        _defaults.mode = before


def declared_type(shape: Sequence[Extent | None], dtype: DTypeLike | None, op: str) -> TensorType:
    """Return the type that a user declares: each -1 or None is a new unknown size."""
    sizes = [-1 if size is None else as_size(size, op) for size in shape]
    if any(isinstance(size, int) and size < -1 for size in sizes):
        raise op_error(ValueError, op, f"shape {sizes} has a size below -1")
    sizes = [new_symbol() if isinstance(size, int) and size == -1 else size for size in sizes]
    return tensor_type(sizes, dtype or dtypes.default.float, context.device)


def data(
    name: str, shape: Sequence[Extent | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Tensor:
    """Declare an input that is fed by `name`. A size of -1 or None may differ on each run."""
    if lod_level:
        raise op_error(NotImplementedError, "data", "lod_level is not supported")
    return add_feed(name, declared_type(shape, dtype, "data"))


def add_feed(name: str, type: TensorType) -> Tensor:
    """Give the Program that is being built a named input."""
    mode = context.mode
    if not isinstance(mode, StaticMode):
        raise op_error(RuntimeError, "data", "call enable_static() or use program_guard first")
    if not isinstance(name, str) or name in mode.program.feeds:
        raise op_error(ValueError, "data", f"{name!r} must be a string that no other input has")
    tensor = mode.add_input(type)
    tensor.name = name
    mode.program.feeds[name] = tensor._data
    return tensor
