"""A graph in Graphviz's DOT language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from catlass_py._support.text import printable, shortened
from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.ub_plan import UbPlan, ub_summary

_LONGEST_LINE = 60
_LOAD, _COMPUTE, _OUTPUT = "#dbe9f6", "#f4f4f4", "#dff0d8"


def write_dot(graph: Graph, ub: UbPlan) -> str:
    """Each node with its type and its bytes in one buffer set. Idle nodes are dashed."""
    lines = [
        f'graph [label={_quoted(ub_summary(ub))}, fontname="Helvetica", fontsize=11];',
        'node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];',
        'edge [fontname="Helvetica", fontsize=9];',
        *_nodes(graph, ub),
        *_edges(graph),
    ]
    return "digraph epilogue {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _nodes(graph: Graph, ub: UbPlan) -> Iterator[str]:
    running = set(graph.order)
    sizes: Counter[int] = Counter()
    for buffer in ub.buffers[0]:
        sizes[buffer.member] += buffer.nbytes
    outputs = {member for output in graph.outputs for member in output.members}
    for member, node in enumerate(graph.nodes):
        size = f"{sizes[member]} bytes" if member in sizes else "no buffer"
        first, *links = f"{member}: {node}".split(" -> ")
        label = _quoted(
            first, *(f"then {link}" for link in links), f"{graph.types[member]}, {size}"
        )
        colour = _OUTPUT if member in outputs else _COMPUTE if graph.operands[member] else _LOAD
        look = f'fillcolor="{colour}"' if member in running else 'style="rounded,dashed"'
        yield f"n{member} [label={label}, {look}];"


def _edges(graph: Graph) -> Iterator[str]:
    for member, operands in enumerate(graph.operands):
        for position, operand in enumerate(operands):
            label = f' [label=" {position}"]' if len(operands) > 1 else ""
            yield f"n{operand} -> n{member}{label};"


def _quoted(*lines: str) -> str:
    # Graphviz reads escapes and HTML entities even in a quoted label.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    texts = (shortened(printable(line), _LONGEST_LINE).translate(escapes) for line in lines)
    return '"' + "\\n".join(texts) + '"'
