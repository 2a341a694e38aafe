"""What stands for a tensor from outside while a function is traced."""

from __future__ import annotations

from collections.abc import Callable

from twinstep.framework.tape import Node
from twinstep.framework.tensor import Grad, Tensor
from twinstep.framework.variable import Var
from twinstep.framework.views import root_of


class Shadow(Tensor):
    """Stands for `real`, a tensor from outside, and looks up its gradient only when asked."""

    __slots__ = ("first_node", "grad_changed", "on_grad", "real", "var")
    real: Tensor
    var: Var
    first_node: Node | None
    grad_changed: bool
    on_grad: Callable[[Tensor], None] | None

    def __init__(self, real: Tensor, var: Var, on_grad: Callable[[Tensor], None]) -> None:
        self._data, self._type, self._view, self._node = var, var.type, None, real._node
        self.real, self.var, self.first_node = real, var, real._node
        self.on_grad, self.grad_changed = on_grad, False
        if real.dtype.differentiable:
            self._leaf = real._leaf_node()

    @property  # type: ignore[override]
    def _grad(self) -> Tensor | Grad | None:
        if self.on_grad is not None:
            self.on_grad(self.real)
            self.on_grad, vars(self)["_grad"] = None, self.real._grad
        return vars(self)["_grad"]  # type: ignore[no-any-return]

    @_grad.setter
    def _grad(self, grad: Tensor | Grad | None) -> None:
        self.grad_changed = self.on_grad is not None or grad is not self.real._grad
        self.on_grad, vars(self)["_grad"] = None, grad

    @property
    def is_written(self) -> bool:
        """Whether the Program has changed its value."""
        return root_of(self)._data is not self.var
