"""The mode test and the tensor classes, where model zoos import them from."""

from twinstep.base.paths import lazy_names
from twinstep.framework.tensor import Tensor as Variable
from twinstep.nn.parameter import Parameter

__all__ = ["EagerParamBase", "Parameter", "Variable"]

EagerParamBase = Parameter
__getattr__ = lazy_names(__name__, {"twinstep": "in_dygraph_mode in_dynamic_mode"})
