"""The op registry, which every mode shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.gradient_rule import GradientRule, Rule, Rules
from twinstep.framework.signature import Signature
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU, TensorType

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

OPS: dict[str, Op[Any]] = {}
_SIGNATURES_KEPT = 4096


class Traits(TypedDict, total=False):
    """What else an op may declare.

    primitive: back ends implement it; it is never decomposed.
    broadcasts: its gradients have the output's shape, and the backward walk sums them down.
    moves: it only moves elements, so float16 and bfloat16 are not widened around it.
    holomorphic: for complex values the walk conjugates around its gradient rule.
    dynamic: its output sizes depend on the data; the shape rule gives new symbols for them.
    effectful: passes must not drop, merge or reorder it.
    portable: its kernel takes values on any device, and its shape rule states the devices.
    in_place: a kernel that may overwrite the first input, which the gradient must not read.
    settle: a rule that replaces the op once its sizes are known.
    for_test: a rule that replaces the op in `Program.clone(for_test=True)`.
    """

    primitive: bool
    broadcasts: bool
    moves: bool
    holomorphic: bool
    dynamic: bool
    effectful: bool
    portable: bool
    in_place: Rule
    settle: Rule
    for_test: Rule


class Op(Generic[R]):
    """An op: call it with tensors by position and attributes by name, in any mode.

    Making an Op does not register it, so that short-lived ops can be collected.
    """

    def __init__(
        self,
        name: str,
        shape: Rule | None = None,
        kernel: Rule | None = None,
        grad: Rules | None = None,
        composite: Rule | None = None,
        **traits: Unpack[Traits],
    ) -> None:
        described_by = shape or composite
        if described_by is None or (kernel is None and composite is None):
            raise op_error(ValueError, name, "give a shape rule and a kernel, or a composite rule")
        if unknown := traits.keys() - Traits.__annotations__.keys():
            raise op_error(TypeError, name, f"unknown options {sorted(unknown)}")
        self.name, self.shape, self.composite = name, shape, composite
        self.kernels = {} if kernel is None else {CPU: kernel}
        self.grad = None if grad is None else GradientRule(grad, described_by)
        self.builtin = (getattr(described_by, "__module__", None) or "").startswith("twinstep.")
        self.primitive = traits.get("primitive", False)
        self.broadcasts = traits.get("broadcasts", False)
        self.moves = traits.get("moves", False)
        self.holomorphic = traits.get("holomorphic", False)
        self.dynamic = traits.get("dynamic", False)
        self.effectful = traits.get("effectful", False)
        self.portable = traits.get("portable", False)
        self.in_place = traits.get("in_place")
        self.settle = traits.get("settle")
        self.for_test = traits.get("for_test")
        self.fallback: Rule | None = None  # the rule for back ends that lack this primitive
        self.signatures: dict[object, Signature] = {}

    @property
    def kind(self) -> str:
        """ "primitive", "composite" or "library"."""
        return "primitive" if self.primitive else "composite" if self.composite else "library"

    def __call__(self, *tensors: Tensor, **attrs: Any) -> R:
        """Apply the op in the current mode."""
        return context.mode.apply(self, tensors, attrs)  # type: ignore[no-any-return]

    def rule(self, composite: F) -> F:
        """Decorator that gives the op its composite rule."""
        self.composite = composite
        self.signatures.clear()
        return composite

    def signature(self, types: Sequence[TensorType], attrs: dict[str, Any]) -> Signature:
        """Run the shape rule, or recall its answer."""
        key: object = (*types, *attrs.items())
        if attrs and not self.builtin:
            # 1, 1.0 and True are equal keys, and a user's attributes need not be hashable.
            key = (*types, repr(attrs)) if _plain(tuple(attrs.values())) else None
        known = self.signatures if context.tape is None else context.tape.caches[self]
        signature = known.get(key)
        if signature is None:
            signature = Signature(self, tuple(types), attrs)
            if key is not None and not self.dynamic:
                if len(known) >= _SIGNATURES_KEPT:
                    known.clear()
                known[key] = signature
        return signature

    def __repr__(self) -> str:
        return f"<{self.kind} op {self.name}>"

    def __deepcopy__(self, memo: object) -> Op[R]:
        return self


def _plain(value: object) -> bool:
    """Tell whether `repr` identifies `value` and nothing can change it."""
    if type(value) is tuple:
        return all(map(_plain, value))
    return value is None or type(value) in (bool, int, float, str)


@overload
def register_op(
    name: str,
    shape: Callable[..., TensorType],
    kernel: Rule | None = None,
    grad: Rules | None = None,
    composite: Rule | None = None,
    **traits: Unpack[Traits],
) -> Op[Tensor]: ...
@overload
def register_op(
    name: str,
    shape: Callable[..., tuple[TensorType, ...]],
    kernel: Rule | None = None,
    grad: Rules | None = None,
    composite: Rule | None = None,
    **traits: Unpack[Traits],
) -> Op[tuple[Tensor, ...]]: ...
@overload
def register_op(
    name: str,
    *,
    composite: Callable[..., R],
    kernel: Rule | None = None,
    grad: Rules | None = None,
    **traits: Unpack[Traits],
) -> Op[R]: ...
def register_op(
    name: str,
    shape: Rule | None = None,
    kernel: Rule | None = None,
    grad: Rules | None = None,
    composite: Rule | None = None,
    **traits: Unpack[Traits],
) -> Op[Any]:
    """Define an op for every mode, and return it.

    Args:
        name: Shown in Programs and errors. A user's op replaces an earlier one of that name.
        shape: `shape(*input_types, **attrs)` returns the output's type, or a tuple of types.
            Without it the composite rule gives the types.
        kernel: `kernel(*arrays, **attrs)` computes with NumPy and leaves its inputs alone.
            Without it the composite rule runs.
        grad: `grad(upstream, ...)` returns the inputs' gradients; see `GradientRule`.
            Without it the op is differentiated through its composite rule.
        composite: `composite(*tensors, **attrs)` computes the same from other ops. It lets
            `prim.decompose` remove the op and the compiler fuse it.
        traits: See `Traits`.
    """
    if name in OPS and OPS[name].builtin:
        raise op_error(ValueError, "register_op", f"{name!r} is the name of a built-in op")
    op: Op[Any] = Op(name, shape, kernel, grad, composite, **traits)
    OPS[name] = op
    return op
