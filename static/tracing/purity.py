"""Whose code a frame runs, and which native objects are known to hide no state."""

from __future__ import annotations

import collections
import decimal
import enum
import functools
import re
import sysconfig
import threading
import types
import weakref
from typing import Any, Generic

import numpy as np

from twinstep.framework.dtypes import DType
from twinstep.framework.ir import Program
from twinstep.framework.registry import Op
from twinstep.framework.sizes import Dim
from twinstep.framework.tensor import Grad
from twinstep.framework.types import TensorType


class Trust(enum.Enum):
    """How closely code is watched."""

    OPAQUE = "a function of its arguments: not watched"
    API = "twinstep's layers and optimizers: the attributes and settings that it names are guarded"
    HELPER = "a pure part of the standard library: the attributes that it names are guarded"
    USER = "anything else: watched line by line"


_ENGINE = ("compiler", "eager", "framework", "prim", "static")
_WITH_EFFECTS = ("check", "io", "metric", "profiler", "serialization", "model_summary")
_RUN_PROGRAMS = ("twinstep.static.executor", "twinstep.static.onnx", "twinstep.static.saved")
_NUMERIC = ("numpy", "ml_dtypes", "scipy.special", "scipy.linalg")
_NUMERIC_WITH_EFFECTS = ("numpy.random", "numpy.testing")
_HELPERS = frozenset(
    """abc bisect cmath collections collections_abc contextlib copy copyreg dataclasses enum
    fractions functools heapq itertools math numbers operator re string struct types typing weakref
    weakrefset""".split()  # noqa: SIM905
)
# The natives of those modules, of `builtins` and of NumPy that read or change hidden state.
_IMPURE = frozenset(
    """__import__ attrgetter breakpoint compile datetime64 delattr dir eval exec fromfile genfromtxt
    getattr globals hasattr hash id input load loadtxt memmap memoryview methodcaller open
    print proxy save savetxt savez savez_compressed set_printoptions setattr seterr""".split()  # noqa: SIM905
)
BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")

_VALUES = frozenset({bool, bytes, int, range, str, decimal.Decimal, re.Pattern})
_EXACT_CONSTANTS = _VALUES | {
    *(float, complex, np.str_, DType, Dim, Grad, Program, TensorType),
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.GenericAlias, types.UnionType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
}
# Native classes whose instances keep all their state where a guard can read it.
_OPEN = frozenset(
    {object, tuple, frozenset, list, set, dict, int, float, str, types.SimpleNamespace}
    | {
        collections.OrderedDict,
        collections.defaultdict,
        collections.deque,
        threading.local,
        Generic,
    }
)
_NATIVE_MEMBERS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_native_classes: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


@functools.lru_cache(1024)
def trust_in(module: object) -> Trust:
    """Return how closely the code of a module, given by name, is watched."""
    if not isinstance(module, str):
        return Trust.USER
    if module.startswith("namedtuple_"):  # where a named tuple's `__new__` claims to live
        return Trust.OPAQUE
    package, part, *_ = [*module.split("."), ""]
    if module in ("twinstep.static.nn", "twinstep.static.saved.layer"):
        return Trust.API
    if package == "twinstep":
        return (
            Trust.OPAQUE if part in _ENGINE else Trust.USER if part in _WITH_EFFECTS else Trust.API
        )
    if package in _NUMERIC or f"{package}.{part}" in _NUMERIC:
        return Trust.USER if module.startswith(_NUMERIC_WITH_EFFECTS) else Trust.OPAQUE
    return Trust.HELPER if package.lstrip("_") in _HELPERS else Trust.USER


def in_standard_library(code: types.CodeType) -> bool:
    """Tell whether `code` is part of Python itself."""
    name = code.co_filename
    return name.startswith(_STANDARD_LIBRARY) and "-packages" not in name


def is_constant(value: Any) -> bool:
    """Tell whether nothing about `value` can change."""
    kind = type(value)
    if kind in _EXACT_CONSTANTS:
        return True
    if kind is tuple:
        return all(map(is_constant, value))
    if kind is slice:
        return is_constant((value.start, value.stop, value.step))
    return bool(value.builtin) if kind is Op else issubclass(kind, (np.number, np.bool_, np.dtype))


def same(first: Any, second: Any) -> bool:
    """Tell whether two values are one object, or constants that nothing can tell apart."""
    kind = type(first)
    if first is second or kind is not type(second):
        return first is second
    if kind in _VALUES:
        return bool(first == second) and (kind is not decimal.Decimal or str(first) == str(second))
    if kind in (float, complex):
        return repr(first) == repr(second)  # NaN is itself, and 0.0 is not -0.0
    if kind is tuple:
        return len(first) == len(second) and all(map(same, first, second))
    if kind is slice:
        return same((first.start, first.stop, first.step), (second.start, second.stop, second.step))
    if isinstance(first, np.number | np.bool_):
        return bool(first.tobytes() == second.tobytes())
    return isinstance(first, np.dtype) and bool(first == second)


def is_pure(function: Any) -> bool:
    """Tell whether a native or unwatched function or class depends on its arguments alone."""
    if isinstance(function, np.ufunc):
        return "(vectorized)" not in function.__name__
    module = getattr(function, "__module__", None)
    if module == "builtins" or trust_in(module) is not Trust.USER:
        if str(module).startswith("twinstep"):
            return not str(module).startswith(_RUN_PROGRAMS)
        return getattr(function, "__name__", type(function).__name__) not in _IMPURE
    return False


def is_native(kind: type) -> bool:
    """Tell whether a class is written in C."""
    if kind not in _native_classes:
        _native_classes[kind] = not kind.__flags__ & (1 << 9) or any(  # not a heap type
            (isinstance(member, _NATIVE_MEMBERS) and member.__objclass__ is kind)
            or (isinstance(member, types.BuiltinFunctionType) and member.__self__ is kind)
            for member in vars(kind).values()
        )
    return _native_classes[kind]


def hides_state(kind: type) -> bool:
    """Tell whether instances of a class keep state in native code, as iterators and files do."""
    return any(base not in _OPEN and is_native(base) for base in kind.__mro__)
