"""Differentiation: gradients, Jacobians, custom gradients, and switching recording on and off."""

from twinstep.autograd.jacobians import Jacobian, hessian, jacobian
from twinstep.autograd.py_layer import PyLayer, PyLayerContext
from twinstep.autograd.recording import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from twinstep.framework.autograd import backward, grad

Function = PyLayer

__all__ = [
    "Function",
    "Jacobian",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "set_grad_enabled",
]
