"""What stands for a tensor from outside while a function is traced."""

from __future__ import annotations

from collections.abc import Callable

from twinstep.framework.tape import Node
from twinstep.framework.tensor import Grad, Tensor
from twinstep.framework.variable import Var
from twinstep.framework.views import root_of


class Shadow(Tensor):
    """Stands for `given`, a tensor from outside, and looks up its gradient only when asked."""

    __slots__ = ("first_node", "first_var", "given", "grad_changed", "on_grad")
    given: Tensor
    first_var: Var
    first_node: Node | None
    grad_changed: bool
    on_grad: Callable[[Tensor], None] | None

    def __init__(self, given: Tensor, var: Var, on_grad: Callable[[Tensor], None]) -> None:
        self._data, self._type, self._view, self._node = var, var.type, None, given._node
        self.given, self.first_var, self.first_node = given, var, given._node
        self.on_grad, self.grad_changed = on_grad, False
        if given.dtype.differentiable:
            self._leaf = given._leaf_node()

    @property
    def _grad(self) -> Tensor | Grad | None:
        if self.on_grad is not None:
            self.on_grad(self.given)
            self.on_grad, vars(self)["_grad"] = None, self.given._grad
        return vars(self)["_grad"]  # type: ignore[no-any-return]

    @_grad.setter
    def _grad(self, grad: Tensor | Grad | None) -> None:
        self.grad_changed = self.on_grad is not None or grad is not self.given._grad
        self.on_grad, vars(self)["_grad"] = None, grad

    @property
    def is_written(self) -> bool:
        """Whether the Program has changed its value."""
        return root_of(self)._data is not self.first_var
