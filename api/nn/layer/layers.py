"""Layer, the base class of every model."""

from __future__ import annotations

import functools
import re
import textwrap
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from twinstep.device import to_device
from twinstep.framework import dtypes
from twinstep.framework.autograd import HookHandle
from twinstep.framework.context import context, using
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign, detach
from twinstep.nn.initializer import Initializer
from twinstep.nn.layer.members import Members
from twinstep.nn.parameter import AttrLike, make_parameter, store, unique_name

__all__ = ["Layer", "Module"]

_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


class _Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class IncompatibleKeys(NamedTuple):
    """The keys that loading a state dict did not find, and those that it did not use."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _add_hook(hooks: dict[object, Any], hook: object, prepend: bool = False) -> HookHandle:
    key, earlier = object(), list(hooks)
    hooks[key] = hook
    for other in earlier if prepend else ():
        hooks[other] = hooks.pop(other)
    return HookHandle(hooks, key)


def in_declarative_mode() -> bool:
    """Return False. Models ask this to avoid Python that Paddle's `to_static` cannot convert."""
    return False


class Layer(Members):
    """A function with parameters. A subclass defines `forward`, and is called like a function."""

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        super().__init__()
        self.training = True
        self._dtype = dtype
        self._name_scope = name_scope
        if not isinstance(self, FunctionLayer):
            self.full_name()
        self._forward_pre_hooks: dict[object, _Hook] = {}
        self._forward_post_hooks: dict[object, _Hook] = {}
        self._state_dict_hooks: dict[object, Callable[..., Any]] = {}

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run `forward`, between the hooks."""
        if self._forward_pre_hooks or self._forward_post_hooks:
            return self._call_with_hooks(inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        waiting = list(self._forward_post_hooks.values())
        outputs = None

        def run_post_hook(hook: _Hook) -> Any:
            return hook.function(self, inputs, *[kwargs] * hook.with_kwargs, outputs)

        try:
            for hook in list(self._forward_pre_hooks.values()):
                changed = hook.function(self, inputs, *[kwargs] * hook.with_kwargs)
                if changed is not None and hook.with_kwargs:
                    inputs, kwargs = changed
                elif changed is not None:
                    inputs = changed if isinstance(changed, tuple) else (changed,)
            outputs = self.forward(*inputs, **kwargs)
            while waiting:
                if (changed := run_post_hook(waiting.pop(0))) is not None:
                    outputs = changed
        finally:
            for hook in waiting:
                if hook.always_call:
                    run_post_hook(hook)
        return outputs

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the layer's outputs."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`; what it returns replaces the inputs."""
        return _add_hook(self._forward_pre_hooks, _Hook(hook, with_kwargs), prepend)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` afterwards; what it returns replaces the outputs."""
        return _add_hook(self._forward_post_hooks, _Hook(hook, with_kwargs, always_call), prepend)

    def register_state_dict_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(state)` in `state_dict`; what it returns replaces the dict."""
        return _add_hook(self._state_dict_hooks, hook)

    @functools.cached_property
    def _full_name(self) -> str:
        """A FunctionLayer is numbered only when asked, so that a traced function may make one."""
        return unique_name(self._name_scope or _WORD_START.sub("_", type(self).__name__).lower())

    @property
    def _helper(self) -> SimpleNamespace:
        """What layers that are modelled on Paddle's own ask for their dtype and parameters."""
        return SimpleNamespace(
            get_default_dtype=lambda: dtypes.default.float.name,
            create_parameter=lambda attr, shape, *rest, **named: self.create_parameter(
                shape, attr, *rest, **named
            ),
        )

    def full_name(self) -> str:
        """Return the unique name, such as `linear_0`, with which its parameters' names start."""
        return self._full_name

    def create_parameter(
        self,
        shape: Any,
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: Any = None,
    ) -> Any:
        """Return a new parameter, or None if `attr` is False. Assigning it registers it."""
        parameter = make_parameter(
            self._full_name, shape, dtype, attr, is_bias, default_initializer
        )
        if parameter is not None and device is not None:
            _convert(parameter, device, None)
        return parameter

    def create_tensor(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """Return an empty tensor, for `twinstep.assign` to fill."""
        tensor = as_tensor([], dtype or self._dtype)
        tensor.name = f"{self._full_name}.{name or unique_name('_generated_var')}"
        tensor.persistable = bool(persistable)
        return tensor

    def train(self, mode: bool = True) -> Self:
        """Put this layer and all below it in training mode, or with False in evaluation mode."""
        for layer in self.sublayers(include_self=True):
            layer.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Put this layer and all below it in evaluation mode."""
        return Layer.train(self, False)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every layer, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Clear the gradients of the trainable parameters."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient(set_to_zero)

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Any]:
        """Return the parameters and persistable buffers themselves, by attribute path."""
        state = OrderedDict() if destination is None else destination
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            transient = name in self._buffers and name in self._non_persistable_buffer_names_set
            if tensor is not None and not transient:
                state[structured_name_prefix + name] = tensor if keep_vars else detach(tensor)
        for name, layer in self._sub_layers.items():
            if include_sublayers and layer is not None:
                prefix = f"{structured_name_prefix}{name}."
                Layer.state_dict(layer, state, True, prefix, use_hook, keep_vars)
        for hook in self._state_dict_hooks.values() if use_hook else ():
            if (changed := hook(state)) is not None:
                state = changed
        return state

    def _match(
        self, state_dict: Mapping[str, Any], by_path: bool
    ) -> tuple[list[tuple[Tensor, Any]], IncompatibleKeys]:
        """Pair the tensors with the entries that have their keys and shapes."""
        pairs, missing, unexpected = [], [], dict.fromkeys(state_dict)
        for path, tensor in Layer.state_dict(self, use_hook=False).items():
            key = path if by_path else tensor.name
            if key in state_dict and tensor.shape == np.shape(state_dict[key]):
                pairs.append((tensor, state_dict[key]))
                unexpected.pop(key, None)
            else:
                missing.append(key)
        return pairs, IncompatibleKeys(missing, list(unexpected))

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> IncompatibleKeys:
        """Copy in the entries that match by key and shape, and warn of tensors left unchanged."""
        pairs, keys = self._match(state_dict, use_structured_name)
        if keys.missing_keys:
            problem = f"no entry of the right shape for {', '.join(keys.missing_keys)}"
            warnings.warn(f"set_state_dict: {problem}", stacklevel=2)
        with context.mode.immediately(), using(recording=False):
            # Everything is converted first, so that a bad entry changes nothing.
            values = [_converted(value, x.dtype, x._type.device) for x, value in pairs]
            for (tensor, _), value in zip(pairs, values, strict=True):
                assign(tensor, value, "set_state_dict")
        return keys

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Do as `set_state_dict`; with `strict`, raise unless every key and shape matches."""
        if assign:
            raise op_error(NotImplementedError, "load_state_dict", "assign=True is not supported")
        if strict and any(keys := self._match(state_dict, True)[1]):
            raise op_error(RuntimeError, "load_state_dict", str(keys))
        return self.set_state_dict(state_dict)

    def to(
        self,
        device: Any = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers, and convert the floating-point ones, in place."""
        if isinstance(device, dtypes.DType) or device in [known.name for known in dtypes.ALL]:
            device, dtype = None, device
        for tensor in (*self.parameters(), *self.buffers()):
            _convert(tensor, device, dtype if tensor.dtype.differentiable else None)
        for layer in self.sublayers(include_self=True) if dtype is not None else ():
            layer._dtype = as_dtype(dtype or self._dtype).name
        return self

    def astype(self, dtype: DTypeLike | None = None) -> Self:
        """Convert the floating-point parameters and buffers, in place."""
        return self.to(dtype=dtype)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Make every parameter trainable, or with False freeze it."""
        for parameter in self.parameters():
            parameter.trainable = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, by default to None."""
        self.clear_gradients(not set_to_none)

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """Yield this layer and all below it, with their paths."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """Yield this layer and all below it."""
        return iter(self.sublayers(include_self=True))

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if self._sub_layers or len(lines) > 1:
            lines += [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
            lines = ["", textwrap.indent("\n".join(lines), "  "), ""]
        return "{}({})".format(type(self).__name__, "\n".join(lines))

    set_dict = load_dict = set_state_dict
    create_variable = create_tensor
    register_forward_hook = register_forward_post_hook
    add_module = register_module = Members.add_sublayer
    register_parameter = Members.add_parameter
    get_submodule = Members.get_sublayer
    set_submodule = Members.set_sublayer

    def cpu(self) -> Self:
        """Move the layer to the CPU."""
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        """Move the layer to an NVIDIA GPU."""
        return self.to(f"gpu:{device or 0}")

    def double(self) -> Self:
        """Convert the layer to float64."""
        return self.astype("float64")

    def float(self) -> Self:
        """Convert the layer to float32."""
        return self.astype("float32")

    def float16(self) -> Self:
        """Convert the layer to float16."""
        return self.astype("float16")

    def bfloat16(self) -> Self:
        """Convert the layer to bfloat16."""
        return self.astype("bfloat16")

    half = float16


def _converted(value: Any, dtype: DTypeLike | None, device: Any) -> Tensor:
    # An array first keeps its own dtype, since uint16 holds the bits of bfloat16.
    typed = as_tensor(as_tensor(value) if isinstance(value, np.ndarray) else value, dtype)
    return typed if device is None else to_device(typed, device)


def _convert(tensor: Tensor, device: Any, dtype: DTypeLike | None) -> None:
    """Change the dtype and device of a tensor and its gradient, in place."""

    def convert() -> Tensor:
        value, grad = _converted(tensor, dtype, device), tensor.grad
        if value is not tensor:
            store(tensor, value)
            tensor.grad = None if grad is None else _converted(grad, dtype, device)
        return tensor

    with using(recording=False):
        context.mode.create_state(convert)


class FunctionLayer(Layer):
    """A layer that calls `function` with its inputs and the options that it was made with.

    Each option is an attribute, named as in `_spellings` or else with `_prefix` in front.
    Subclasses in model zoos read these, and pass on the name, which has no effect.
    """

    _prefix = ""
    _spellings: Mapping[str, str] = {}
    name = _name = None

    def __init__(self, function: Callable[..., Any], /, **options: Any) -> None:
        super().__init__()
        self._function = function
        self._attributes = tuple(
            (option, self._spellings.get(option, self._prefix + option)) for option in options
        )
        for option, attribute in self._attributes:
            setattr(self, attribute, options[option])

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Apply the function."""
        options = {option: getattr(self, name) for option, name in self._attributes}
        return self._function(*inputs, **kwargs, **options)

    def extra_repr(self) -> str:
        """Show the options."""
        return ", ".join(f"{option}={getattr(self, name)}" for option, name in self._attributes)


Module = Layer
