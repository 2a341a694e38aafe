"""The IR: a Program is a list of instructions in SSA form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from twinstep.framework.context import Context, using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.registry import Op
from twinstep.framework.sizes import Bindings
from twinstep.framework.tensor import Tensor
from twinstep.framework.variable import Var
from twinstep.framework.views import assign

if TYPE_CHECKING:
    import networkx

__all__ = ["Instruction", "Program", "State", "Var"]


@dataclass(slots=True, eq=False)
class Instruction:
    """One call of an op. `line` is the user's; `training` marks backward and optimizer ops."""

    op: Op[Any]
    inputs: tuple[Var, ...]
    attrs: dict[str, Any]
    outputs: tuple[Var, ...]
    line: str
    training: bool = False


class State(NamedTuple):
    """A tensor from outside the Program, such as a parameter.

    The input `var` is its value before a run, and `shadow` is the handle that stands for it inside.
    """

    handle: Tensor
    var: Var
    shadow: Tensor

    @property
    def final(self) -> Var:
        """Its value after a run."""
        final: Var = self.shadow._data
        return final


class Program:
    """A computation that is built once and run many times.

    `inputs` holds the `feeds`, the `state` and any unnamed inputs. `aliases` maps the variables
    of the Programs that this one was made from to its own.
    """

    def __init__(self) -> None:
        self.key = object()
        self.inputs: list[Var] = []
        self.instructions: list[Instruction] = []
        self.outputs: list[Var] = []
        self.feeds: dict[str, Var] = {}
        self.state: dict[int, State] = {}  # by the id of the handle
        self.aliases: dict[Var, Var] = {}
        self.bindings: Bindings = {}  # what their unknown sizes are here
        self.shape_values: dict[Var, Array] = {}  # see `shape_values.py`
        self.writes = 0  # in-place writes so far, which need not add an instruction

    @property
    def ops(self) -> list[str]:
        """The name of each instruction's op, in order."""
        return [instruction.op.name for instruction in self.instructions]

    def updates(self) -> list[State]:
        """Return the state that a run changes."""
        return [state for state in self.state.values() if state.final is not state.var]

    def find(self, var: Var) -> Var | None:
        """Return the variable that stands for `var` here, if there is one."""
        return var if var.owner is self.key else self.aliases.get(var)

    def variables(self) -> Iterator[Var]:
        """Yield the inputs, then the result of each instruction."""
        yield from self.inputs
        for instruction in self.instructions:
            yield from instruction.outputs

    def all_parameters(self) -> list[Tensor]:
        """Return the parameters that the Program reads."""
        return [state.handle for state in self.state.values() if hasattr(state.handle, "trainable")]

    def state_dict(self, mode: str = "all") -> dict[str, Tensor]:
        """Return the parameters by name ("param"), the other state by number ("opt"), or "all"."""
        parameters = {parameter.name: parameter for parameter in self.all_parameters()}
        others = (s.handle for s in self.state.values() if not hasattr(s.handle, "trainable"))
        numbered = {f"state_{number}": tensor for number, tensor in enumerate(others)}
        return {"param": parameters, "opt": numbered, "all": parameters | numbered}[mode]

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load every parameter, and whatever other state is given; or else raise and load none."""
        if missing := sorted(self.state_dict("param").keys() - state_dict.keys()):
            raise op_error(ValueError, "set_state_dict", f"the parameters {missing} are missing")
        with using(mode=Context.mode, recording=False):
            pairs = [
                (key, tensor, as_tensor(state_dict[key], tensor.dtype))
                for key, tensor in self.state_dict().items()
                if key in state_dict
            ]
            for key, tensor, value in pairs:
                if value.shape != tensor.shape:
                    raise op_error(
                        ValueError, "set_state_dict", f"{key!r} must be {tensor._type}", value
                    )
            for _, tensor, value in pairs:
                assign(tensor, value)

    def global_block(self) -> Program:
        """Return the Program itself, which has no separate blocks."""
        return self

    def clone(self, for_test: bool = False) -> Program:
        """Return a copy that shares the parameters; this Program's variables serve for both.

        With `for_test` the copy has no backward pass or optimizer, changes no state, and runs
        dropout and batch norm as in evaluation.
        """
        from twinstep.framework import passes  # the passes stand on this module

        return passes.for_test(self) if for_test else passes.replay(self)

    def to_networkx(self) -> networkx.MultiDiGraph:
        """Return a graph with a node for each input and instruction, and an edge for each use."""
        from twinstep.framework.printing import to_networkx

        return to_networkx(self)

    def __str__(self) -> str:
        from twinstep.framework.printing import format_program

        return format_program(self)

    def __repr__(self) -> str:
        return f"<Program of {len(self.instructions)} ops>"
