"""The HTML report: one self-contained page."""

from __future__ import annotations

import functools
import html
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from twinstep.check.findings import Node, Outcome
from twinstep.check.summary import by_cause, matrix
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.variable import Var

_OPS_DRAWN = 80
_OPS_BEFORE = 4  # so that the culprit is in view without scrolling


def graph_of(program: Program, is_culprit: Callable[[Instruction], bool]) -> tuple[Node, ...]:
    """Return the Program's data flow; of a long Program, the part around the culprit."""
    calls = program.instructions
    centre = next((at for at, call in enumerate(calls) if is_culprit(call)), 0)
    start = max(0, centre - _OPS_BEFORE) if len(calls) > _OPS_DRAWN else 0
    nodes: list[Node] = []
    places: dict[Var, int] = {}
    for call in calls[start : start + _OPS_DRAWN]:
        operands = [var for var in call.inputs if var.constant is None]
        for var in operands:
            if var not in places:
                places[var] = len(nodes)
                title = var.given_name or ("input" if var in program.inputs else "earlier op")
                nodes.append(Node(title, str(var.type), "", [], False))
        places.update(dict.fromkeys(call.outputs, len(nodes)))
        types = ", ".join(str(var.type) for var in call.outputs)
        sources = [places[var] for var in operands]
        nodes.append(Node(call.op.name, types, call.line, sources, is_culprit(call)))
    return tuple(nodes)


def _layout(graph: Sequence[Node]) -> list[tuple[int, int]]:
    """Return each node's column and row: below its sources, and an input just above its user."""
    rows: list[int] = []
    for node in graph:
        rows.append(1 + max((rows[source] for source in node.sources), default=-1))
    for at, node in enumerate(graph):
        users = [row for row, user in zip(rows, graph, strict=True) if at in user.sources]
        if users and not node.sources:
            rows[at] = min(users) - 1
    taken: Counter[int] = Counter()
    places = []
    for row in rows:
        places.append((taken[row], row))
        taken[row] += 1
    return places


@functools.cache
def _template(name: str) -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.globals["layout"] = _layout
    return environment.get_template(name)


def graph_html(graph: Sequence[Node], text: str) -> str:
    """Return `text` and the picture of a graph, for a notebook."""
    picture = _template("graph.html").module.picture(graph) if graph else ""
    scrolling = f'<div style="overflow: auto; max-height: 34rem">{picture}</div>'
    return f"<pre>{html.escape(text)}</pre>{scrolling}"


def program_html(program: Program) -> str:
    """Return the picture of a Program, for a notebook."""
    count = len(program.instructions)
    caption = f"Program of {count} ops" + f", the first {_OPS_DRAWN} drawn" * (count > _OPS_DRAWN)
    return graph_html(graph_of(program, lambda call: False), caption)


def write_page(path: Path, title: str, outcomes: Sequence[Outcome]) -> None:
    """Write the table of op by lane, and each cause of failure with its graph and reproduction."""
    lanes, rows = matrix(outcomes)
    groups = by_cause(outcomes)
    page = _template("page.html").render(
        title=title,
        cases=len(outcomes),
        failed=sum(map(len, groups)),
        lanes=lanes,
        rows=sorted(rows.items(), key=lambda item: not item[1].failed),
        groups=groups or [[outcome] for outcome in outcomes if outcome.graph],
    )
    path.write_text(page, encoding="utf-8")
