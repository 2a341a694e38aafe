"""One form for every error: the op, what it got and the user's line."""

from typing import TypeVar

from twinstep.framework.context import user_line

E = TypeVar("E", bound=BaseException)

_PLAIN = (ValueError, TypeError, IndexError, ZeroDivisionError, RuntimeError, NotImplementedError)


def op_error(kind: type[E], op: str, problem: str, *got: object) -> E:
    """Build the error that `op` raises. Tensors in `got` are shown as dtype and shape."""
    return kind(f"{op}: {problem}{_whereabouts(op, got)}")


def attributed(error: Exception, op: str, *got: object) -> Exception:
    """Return `error`, raised by a shape rule or kernel, with `op` and the user's line added."""
    if "\n  at " in str(error):  # an inner op has already claimed it
        return error
    if type(error) in _PLAIN:
        error.args = (f"{op}: {error}{_whereabouts(op, got)}",)
    else:
        error.add_note(f"in {op}{_whereabouts(op, got)}")
    return error


def _whereabouts(op: str, got: tuple[object, ...]) -> str:
    operands = ", ".join(str(getattr(item, "_type", item)) for item in got)
    line = user_line()
    called = getattr(line, "called", "")
    place = f"\n  at {line}" + (f", in the call of {called}" if called not in ("", op) else "")
    return f"\n  got {operands}{place}" if operands else place
