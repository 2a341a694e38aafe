"""Paths by which Paddle code imports public names."""

from twinstep.base.paths import lazy_names

__getattr__ = lazy_names(
    __name__,
    {"twinstep": "CPUPlace CUDAPlace ParamAttr", "twinstep.static": "Program program_guard"},
)
