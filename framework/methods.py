"""The base class on which operators and tensor functions are bound as methods.

`methods.pyi` lists them for editors; `python -m twinstep.method_stub` writes it.
"""


class TensorMethods:
    """Empty here: `framework.operators` and `twinstep.tensor_methods` fill it."""

    __slots__ = ()
