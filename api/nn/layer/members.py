"""A layer's parameters, buffers and sublayers: how they are registered and walked."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

from twinstep.framework.errors import op_error
from twinstep.framework.tensor import Tensor
from twinstep.nn.parameter import Parameter
from twinstep.tensor.convention import conventional

if TYPE_CHECKING:
    from twinstep.nn.layer.layers import Layer

T = TypeVar("T")
_TABLES = ("_parameters", "_buffers", "_sub_layers")


class Table(dict[str, Any]):
    """Members by name, each mirrored as a plain attribute of the owner, which is quick to read."""

    def __init__(self, owner: object, members: Mapping[str, Any]) -> None:
        self._owner = weakref.ref(owner)
        self.update(members)

    def __setitem__(self, name: str, member: Any) -> None:
        owner, old = self._owner(), self.get(name)
        # An attribute or method of the same name stays in front.
        if not hasattr(type(owner), name) and vars(owner).get(name, old) is old:
            vars(owner)[name] = member
        super().__setitem__(name, member)

    def __delitem__(self, name: str) -> None:
        attributes = vars(self._owner())
        if attributes.get(name, self) is super().pop(name):
            del attributes[name]

    def pop(self, name: str, *default: Any) -> Any:
        """Remove a member and return it."""
        if name not in self:
            return super().pop(name, *default)
        member = self[name]
        del self[name]
        return member

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())

    # dict's own versions would pass by the methods above.
    update: Any = MutableMapping.update
    setdefault: Any = MutableMapping.setdefault
    popitem: Any = MutableMapping.popitem
    clear: Any = MutableMapping.clear


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of Layer that owns things. Assigning an attribute registers it by its kind."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _sub_layers: dict[str, Any]
    _derived: Mapping[str, Callable[[Any], Tensor]] = {}
    """Attributes that are computed from the layer each time that they are read."""

    def __init__(self) -> None:
        self._parameters, self._buffers, self._sub_layers = {}, {}, {}
        self._non_persistable_buffer_names_set: set[str] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state | {table: Table(self, state[table]) for table in _TABLES})

    def __getattr__(self, name: str) -> Any:
        for table in _TABLES:
            if name in vars(self).get(table, ()):
                return vars(self)[table][name]
        if name in self._derived:
            return self._derived[name](self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if name in _TABLES:
            members = dict(value)
            attributes.get(name, {}).clear()
            attributes[name] = Table(self, members)
            return
        if name in self._derived:
            problem = f"{name!r} is computed from other parameters; assign to those"
            raise op_error(TypeError, type(self).__name__, problem)
        old = next((table for table in _TABLES if name in attributes.get(table, ())), None)
        new = _table_for(value)
        if hasattr(getattr(type(self), name, None), "__set__") or not (old or new):
            object.__setattr__(self, name, value)
            return
        if old and value is None:
            new = old
        elif new is None or (new == "_buffers" and old not in (None, new)):
            problem = f"{name!r} is in {old}, so it cannot take a {type(value).__name__}"
            raise op_error(TypeError, type(self).__name__, problem)
        elif new not in attributes:
            raise op_error(ValueError, type(self).__name__, "call super().__init__() first")
        if new != old:
            if old:
                del attributes[old][name]
            attributes.pop(name, None)
            if new == "_buffers":
                self._non_persistable_buffer_names_set.add(name)
        attributes[new][name] = value

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in vars(self)[table]:
                del vars(self)[table][name]
                return
        object.__delattr__(self, name)

    def _register(self, table: str, name: str, member: T, kind: type) -> T:
        op = type(self).__name__
        if table not in vars(self):
            raise op_error(ValueError, op, "call super().__init__() first")
        if not isinstance(name, str) or not (member is None or isinstance(member, kind)):
            problem = f"expected a name and a {kind.__name__}"
            raise op_error(TypeError, op, problem, repr(name), type(member).__name__)
        taken = hasattr(self, name) and name not in vars(self)[table]
        if table != "_sub_layers" and (taken or not name or "." in name):
            raise op_error(KeyError, op, f"the name {name!r} is empty, has a dot or is taken")
        vars(self)[table][name] = member
        return member

    def add_sublayer(self, name: str, sublayer: T) -> T:
        """Register a sublayer under `name`, and return it."""
        key = str(name) if isinstance(name, int) else name
        return self._register("_sub_layers", key, sublayer, Members)

    def add_parameter(self, name: str, parameter: T) -> T:
        """Register a parameter under `name`, and return it."""
        return self._register("_parameters", name, parameter, Parameter)

    @conventional
    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Register a tensor that is not trained; a persistable one is in the state dict."""
        self._register("_buffers", name, tensor, Tensor)
        self._non_persistable_buffer_names_set.discard(name)
        if not persistable:
            self._non_persistable_buffer_names_set.add(name)

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """Yield the direct sublayers with their names, each once."""
        seen = {id(None)}
        for name, layer in self._sub_layers.items():
            if id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator[Layer]:
        """Yield the direct sublayers."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Any] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        """Yield the layers at every depth with their paths, leaving out those in `layers_set`."""
        seen = set() if layers_set is None else layers_set
        if include_self:
            if self in seen:
                return
            if remove_duplicate:
                seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items():
            if layer is not None:
                yield from layer.named_sublayers(
                    _joined(prefix, name), True, seen, remove_duplicate
                )

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """Return the layers at every depth."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _named(
        self, table: str, prefix: str, deep: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = {id(None)}
        owners = self.named_sublayers(prefix, True, None, remove_duplicate)
        for path, layer in owners if deep else [(prefix, self)]:
            for name, tensor in getattr(layer, table).items():
                if id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield _joined(path, name), tensor

    @conventional
    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their paths."""
        return self._named("_parameters", prefix, include_sublayers, remove_duplicate)

    @conventional
    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Return the parameters, each once."""
        return [tensor for _, tensor in self.named_parameters("", include_sublayers)]

    @conventional
    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their paths."""
        return self._named("_buffers", prefix, include_sublayers, remove_duplicate)

    @conventional
    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """Return the buffers, each once."""
        return [tensor for _, tensor in self.named_buffers("", include_sublayers)]

    def _member(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = getattr(self.get_sublayer(path), table)
        if name not in members:
            raise op_error(AttributeError, type(self).__name__, f"{target!r} is not in {table}")
        return members[name]

    def get_sublayer(self, target: str) -> Any:
        """Return the layer at a dotted path; the empty path is this layer."""
        return self._member("_sub_layers", target) if target else self

    def get_parameter(self, target: str) -> Any:
        """Return the parameter at a dotted path."""
        return self._member("_parameters", target)

    def get_buffer(self, target: str) -> Any:
        """Return the buffer at a dotted path."""
        return self._member("_buffers", target)

    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put `layer` at a dotted path, which with `strict` must hold a layer already."""
        if strict:
            self.get_sublayer(target)
        path, _, name = target.rpartition(".")
        self.get_sublayer(path).add_sublayer(name, layer)


def _table_for(value: object) -> str | None:
    if isinstance(value, Tensor):
        return "_parameters" if isinstance(value, Parameter) else "_buffers"
    return "_sub_layers" if isinstance(value, Members) else None
