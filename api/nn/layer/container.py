"""Layers that hold other layers or parameters, like a list or a dict."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from twinstep.framework.errors import op_error
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import Parameter

__all__ = [
    "LayerDict", "LayerList", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList",
    "Sequential",
]  # fmt: skip


class _LayerSequence(Layer):
    """What Sequential and LayerList share."""

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def _key(self, index: int | str) -> str:
        if isinstance(index, str):
            return index
        if not -len(self) <= operator.index(index) < len(self):
            problem = f"index {index} is out of range for {len(self)} layers"
            raise op_error(IndexError, type(self).__name__, problem)
        return list(self._sub_layers)[index]

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.add_sublayer(self._key(index), layer)

    def _renumber(self, layers: list[Layer]) -> None:
        self._sub_layers = {str(position): layer for position, layer in enumerate(layers)}

    def append(self, sublayer: Layer) -> Self:
        """Add a layer at the end."""
        position = len(self)
        while str(position) in self._sub_layers:
            position += 1
        self.add_sublayer(str(position), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Add layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        """Add a layer before `index`, and number the layers afresh."""
        *layers, _ = self.append(sublayer)
        layers.insert(index, sublayer)
        self._renumber(layers)
        return self

    __iadd__ = extend


class Sequential(_LayerSequence):
    """Calls layers in turn. It takes layers, or (name, layer) pairs, or one dict of them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        for position, entry in enumerate(layers):
            self.add_sublayer(*entry if isinstance(entry, list | tuple) else (str(position), entry))

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self)[index])
        return self._sub_layers[self._key(index)]

    def __delitem__(self, index: int | str) -> None:
        del self._sub_layers[self._key(index)]

    def forward(self, input: Any) -> Any:
        """Pass `input` through each layer."""
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_LayerSequence):
    """A list whose layers are registered."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return LayerList(list(self)[index])
        return self._sub_layers[self._key(index)]

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self)
        del layers[index]
        self._renumber(layers)

    def __add__(self, other: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *other])

    def pop(self, key: int) -> Any:
        """Remove a layer and return it."""
        layer = self[key]
        del self[key]
        return layer


class ParameterList(Layer):
    """A list whose parameters are registered."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int) -> Parameter:
        return list(self)[index]

    def __setitem__(self, index: int, parameter: Parameter) -> None:
        self.add_parameter(list(self._parameters)[index], parameter)

    def append(self, parameter: Parameter) -> Self:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self)), parameter)
        return self


class _MemberDict(Layer):
    """What LayerDict and ParameterDict share."""

    def _members(self) -> dict[str, Any]:
        return self._sub_layers

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __contains__(self, key: str) -> bool:
        return key in self._members()

    def __getitem__(self, key: str) -> Any:
        return self._members()[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self.add_sublayer(key, member)

    def __delitem__(self, key: str) -> None:
        del self._members()[key]

    def keys(self) -> KeysView[str]:
        """Return the names."""
        return self._members().keys()

    def values(self) -> ValuesView[Any]:
        """Return the members."""
        return self._members().values()

    def items(self) -> ItemsView[str, Any]:
        """Return the (name, member) pairs."""
        return self._members().items()

    def pop(self, key: str) -> Any:
        """Remove a member and return it."""
        return self._members().pop(key)

    def clear(self) -> None:
        """Remove every member."""
        self._members().clear()

    def update(self, sublayers: Any) -> None:
        """Add the members of a mapping, or (name, member) pairs."""
        for key, member in dict(sublayers).items():
            self[key] = member


class LayerDict(_MemberDict):
    """An ordered dict whose layers are registered."""

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(sublayers or {})


class ParameterDict(_MemberDict):
    """An ordered dict whose parameters are registered."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def _members(self) -> dict[str, Any]:
        return self._parameters

    def __setitem__(self, key: str, member: Any) -> None:
        self.add_parameter(key, member)


ModuleList = LayerList
ModuleDict = LayerDict
