"""Differentiation: gradients, and switching their recording on and off."""

from twinstep.autograd.recording import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from twinstep.framework.autograd import backward, grad

__all__ = ["backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
