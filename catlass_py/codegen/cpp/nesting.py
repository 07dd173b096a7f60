"""How the forms of a graph nest as CATLASS's visitors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from catlass_py.epilogue.graph.graph import Graph
from catlass_py.epilogue.graph.nesting import inside_out
from catlass_py.epilogue.meaning.forms import Form, Write

Edges: TypeAlias = Sequence[Sequence[int]]
Result = TypeVar("Result")


def nest(
    graph: Graph,
    forms: Mapping[int, Form],
    of_form: Callable[[int], Result],
    of_graph: Callable[[Edges | None, list[Result], bool], Result],
) -> Result:
    """Work from the inside out. `of_graph` gets a list's edges or None, and whether it is the last.

    The nesting is the one that was written, if each node is one form. Else it is a single list.
    """
    by_member = {form.member: number for number, form in forms.items()}
    if _is_as_written(graph, forms):
        return inside_out(
            graph.visitor,
            lambda member, _: of_form(by_member[member]),
            lambda own, members: of_graph(
                getattr(own, "edges", None), members, own is graph.visitor
            ),
        )
    order, edges = _as_list(graph, forms)
    return of_graph(edges, [of_form(number) for number in order], True)


def has_one_root(graph: Graph, forms: Mapping[int, Form]) -> bool:
    """CATLASS runs only what one root reaches."""
    order, edges = _as_list(graph, forms)
    reached = {place for each in edges for place in each}
    return _is_as_written(graph, forms) or len(reached) == len(order) - 1


def _is_as_written(graph: Graph, forms: Mapping[int, Form]) -> bool:
    return len({form.member for form in forms.values()}) == len(forms) == len(graph)


def _as_list(graph: Graph, forms: Mapping[int, Form]) -> tuple[list[int], Edges]:
    order = [number for number, _ in graph.meaning.each(Form)]
    # A store hands its input on, and so lies on the way to the root if readers take it from there.
    places: dict[int, int] = {}
    edges = []
    for place, number in enumerate(order):
        form = forms[number]
        edges.append([places[operand] for operand in form.operands])
        places[form.operands[0] if isinstance(form, Write) else number] = place
    return order, edges
