"""ParamAttr, where model zoos import it from."""

from twinstep.nn.parameter import ParamAttr

__all__ = ["ParamAttr"]
