"""A Program as text and as a graph."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from twinstep.framework.dtypes import DType
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.variable import Var

if TYPE_CHECKING:
    import networkx


def variable_labels(program: Program) -> dict[Var, str]:
    """Return a short label for each input and result: its name if it has one, else a number."""
    labels = {var: f"%{var.given_name or at}" for at, var in enumerate(program.variables())}
    labels.update({state.var: f"%{state.handle.name}" for state in program.state.values()})
    return labels


def _operand(var: Var, labels: dict[Var, str]) -> str:
    if var.constant is None:
        return labels[var]
    return f"constant {var.type}" if var.constant.ndim else str(var.constant)


def _attribute(value: object) -> str:
    if isinstance(value, Program):
        return "\n" + textwrap.indent(format_program(value), "    ")
    return value.name if isinstance(value, DType) else repr(value)


def format_instruction(instruction: Instruction, labels: dict[Var, str]) -> str:
    """Return one instruction as `%result: type = op(operands, attributes)`."""
    results = ", ".join(f"{labels[var]}: {var.type}" for var in instruction.outputs)
    arguments = [_operand(var, labels) for var in instruction.inputs]
    arguments += [f"{name}={_attribute(value)}" for name, value in instruction.attrs.items()]
    return f"{results} = {instruction.op.name}({', '.join(arguments)})"


def format_program(program: Program) -> str:
    """Return the inputs, the instructions, the state updates and the outputs, one on each line."""
    labels = variable_labels(program)
    roles = dict.fromkeys(program.feeds.values(), "feed")
    roles.update({state.var: "state" for state in program.state.values()})
    lines = [f"{roles.get(var, 'input')} {labels[var]}: {var.type}" for var in program.inputs]
    lines += [format_instruction(instruction, labels) for instruction in program.instructions]
    lines += [f"store {labels[s.var]} <- {_operand(s.final, labels)}" for s in program.updates()]
    if program.outputs:
        lines.append(f"return {', '.join(_operand(var, labels) for var in program.outputs)}")
    return "\n".join(["program {", *(textwrap.indent(line, "  ") for line in lines), "}"])


def to_networkx(program: Program) -> networkx.MultiDiGraph:
    """Return the data flow. Nodes have `op`, `types`, `attrs` and `line`; edges have `type`."""
    import networkx

    graph = networkx.MultiDiGraph()
    labels = variable_labels(program)
    producers: dict[Var, object] = {}
    for var in program.inputs:
        producers[var] = labels[var]
        graph.add_node(labels[var], op="input", types=[var.type], attrs={}, line=None)
    for at, call in enumerate(program.instructions):
        types = [var.type for var in call.outputs]
        graph.add_node(at, op=call.op.name, types=types, attrs=dict(call.attrs), line=call.line)
        for position, var in enumerate(call.inputs):
            if var in producers:
                graph.add_edge(producers[var], at, key=position, type=var.type)
        producers.update(dict.fromkeys(call.outputs, at))
    return graph
