"""A plan for people to read: as text, and as HTML for a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from catlass_py._support.integers import ceil_div
from catlass_py._support.text import counted, format_table, printable, shortened
from catlass_py.blocks.plan.planned import Planned
from catlass_py.device.arrays import TensorSpec
from catlass_py.device.feeding import RESIDENT, prologues_of, workspace_of
from catlass_py.device.layouts import DENSE
from catlass_py.epilogue.graph.ub_plan import UB_HEADER, UB_NUMERIC, ub_rows, ub_used
from catlass_py.epilogue.meaning.passes import Pass

_FIRST_ROWS, _LAST_ROWS = 30, 10
_LONGEST_CELL = 72
_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#76b7b2", "#e15759")


class _Section(NamedTuple):
    """A heading with its summary, over a table, or over plain lines if there is no `header`."""

    title: str
    summary: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


def headline(plan: Planned) -> str:
    operands = plan.operands
    types = " x ".join(dict.fromkeys(each.name for each in operands.stored))
    kind = "MX " if operands.mx else "HF32 " if operands.hf32 else ""
    batch = f", batch {plan.batch}" if plan.batch else ""
    if plan.depths is not None:
        batch = f", {counted(len(plan.depths), 'group')} along K in one launch"
    shape = f"(M, N, K) = {_shape(plan)}"
    if plan.problems:
        shape = f"{counted(len(plan.problems), 'problem')} in one launch"
    pairs = (("A", plan.layout_a), ("B", plan.layout_b))
    layouts = "".join(f", {name} {layout}" for name, layout in pairs if layout != DENSE)
    return printable(f"{shape}{batch}, {kind}{types}{layouts}, on {plan.arch}")


def _shape(plan: Planned) -> tuple[int, int, int]:
    return plan.m, plan.n * plan.operands.b_panels, plan.k


def as_text(plan: Planned, *, whole: bool = False) -> str:
    """Unless `whole`, the middle of a long table and the end of a long cell are left out."""
    parts = [f"Plan for {headline(plan)}"]
    for section in _sections(plan):
        rows = _cells(section, whole)
        lines = [f"{section.title}: {printable(section.summary)}"]
        if section.header and rows:
            table = format_table(section.header, rows, right=UB_NUMERIC)
            lines += [f"  {line}" for line in table.splitlines()]
        else:
            lines += [f"  {text}" for (text,) in rows]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def as_html(plan: Planned) -> str:
    parts = [f"<p><b>Plan</b> for {html.escape(headline(plan))}</p>"]
    for section in _sections(plan):
        rows = _cells(section, whole=False)
        parts.append(f"<p><b>{section.title}</b>: {html.escape(printable(section.summary))}</p>")
        if section.title == "UB":
            parts.append(_ub_bar(plan))
        if section.header and rows:
            body = "".join(_html_row("td", section.header, row) for row in rows)
            parts.append(f"<table>{_html_row('th', section.header, section.header)}{body}</table>")
        elif rows:
            parts.append(f"<ul>{''.join(f'<li>{html.escape(text)}</li>' for (text,) in rows)}</ul>")
    # The classes keep a notebook from typesetting a name that holds dollar signs.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _sections(plan: Planned) -> Iterator[_Section]:
    if plan.operands.has_prologue:
        yield _prologue(plan)
    if plan.operands.scale_depth:
        yield _scales(plan)
    shown = plan
    if plan.problems:
        number = next(at for at, each in enumerate(plan.problems) if each.ub is plan.ub)
        shown = plan.problems[number]
        yield _problems(plan, number)
    yield _graph(shown)
    yield _ub(shown)
    yield _Section("Schedule", str(plan.schedule))
    longest = max(plan.problems or (plan,), key=lambda each: each.passes)
    if not longest.graph.meaning.is_one_loop:
        yield _passes(longest)
    yield _Section("Workspace", f"{plan.workspace_size} bytes")
    findings = sorted(plan.findings, key=lambda finding: finding.severity != "warning")
    warnings = sum(finding.severity == "warning" for finding in findings)
    summary = f"{counted(warnings, 'warning')}, {counted(len(findings) - warnings, 'note')}"
    yield _Section("Findings", summary if findings else "none", (), [[each] for each in findings])


def _problems(plan: Planned, shown: int) -> _Section:
    rows = [
        (number, _shape(each), each.schedule.tile_count, each.passes, each.workspace_size)
        for number, each in enumerate(plan.problems)
    ]
    summary = f"the graph and UB below are those of problem {shown}; no other takes more UB"
    return _Section("Problems", summary, ("#", "(M, N, K)", "tiles", "passes", "workspace"), rows)


def _prologue(plan: Planned) -> _Section:
    lines = [
        [f"{each.operand}: {each.narrow} to {each.wide}, {each.elements} elements at a time"]
        for each in prologues_of(plan.operands, plan.mmad.tile)
    ]
    summary = f"the vector cores widen each tile of L1 for every block anew, {_handover(plan)}"
    return _Section("Prologue", summary, (), lines)


def _scales(plan: Planned) -> _Section:
    count = ceil_div(plan.k, plan.operands.scale_depth or 1)
    blocks = (
        f"each of {count} blocks of {plan.operands.scale_depth} along K"
        if count > 1
        else "all of K"
    )
    return _Section(
        "Scales", f"applied after the cube to its product of {blocks}, {_handover(plan)}"
    )


def _handover(plan: Planned) -> str:
    size = workspace_of(plan.operands, plan.mmad.tile, plan.arch, plan.schedule.cores)
    return f"through {size} bytes of workspace" if size else "with no workspace"


def _graph(plan: Planned) -> _Section:
    graph = plan.graph
    running = set(graph.order)
    results: dict[int, TensorSpec] = {
        member: spec
        for output, spec in zip(graph.outputs, plan.outputs, strict=True)
        for member in output.members
    }
    rows = [
        (
            member,
            node,
            graph.types[member],
            ", ".join(map(str, graph.operands[member])) if member in running else "never runs",
            results[member].shape if member in results else "",
        )
        for member, node in enumerate(graph.nodes)
    ]
    summary = f"{counted(len(graph), 'node')}, {counted(len(graph.outputs), 'output')}"
    return _Section("Graph", summary, ("#", "node", "type", "inputs", "writes"), rows)


def _ub(plan: Planned) -> _Section:
    ub = plan.ub
    summary = (
        f"compute_length {ub.compute_length}, {counted(len(ub.buffers[0]), 'buffer')} in each of "
        f"two sets, {ub_used(ub)} of {ub.budget} bytes"
    )
    return _Section("UB", summary, UB_HEADER, ub_rows(ub, plan.graph.nodes))


def _passes(plan: Planned) -> _Section:
    def describe(each: Pass) -> str:
        if not each.sweeps:
            return "the cube writes all of C to the workspace"
        if each.round.is_single_row:
            return "one vector core finishes what has a single row"
        where = (
            "each block as the cube ends it"
            if each.follows_cube
            else "rows dealt to all vector cores"
        )
        span = f", in runs of {each.span} columns" if each.span > 1 else ""
        chunks = f"; a row exceeds UB, so {len(each.sweeps)} sweeps" if len(each.sweeps) > 1 else ""
        return where + span + chunks

    passes = plan.ub.arrangement.passes
    summary = f"{len(passes)}, with a barrier of all cores between" if len(passes) > 1 else "1"
    lines = [[f"{number}: {describe(each)}"] for number, each in enumerate(passes, 1)]
    return _Section("Passes", summary, (), lines)


def _cells(section: _Section, whole: bool) -> list[list[str]]:
    rows, header = section.rows, section.header
    hidden = len(rows) - _FIRST_ROWS - _LAST_ROWS
    if not whole and hidden > 1:
        note = f"... {hidden} more"
        gap = [note if title in ("node", "(M, N, K)") else "" for title in header] or [note]
        rows = [*rows[:_FIRST_ROWS], gap, *rows[-_LAST_ROWS:]]
    cells = [[printable(cell) for cell in row] for row in rows]
    if whole or not header:
        return cells
    return [[shortened(cell, _LONGEST_CELL) for cell in row] for row in cells]


def _html_row(tag: str, header: Sequence[str], row: Sequence[str]) -> str:
    sides = ("right" if title in UB_NUMERIC else "left" for title in header)
    cells = (
        f'<{tag} style="padding:0.1em 0.6em;text-align:{side}">{html.escape(cell)}</{tag}>'
        for side, cell in zip(sides, row, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _ub_bar(plan: Planned) -> str:
    """The UB to scale, in which a node has one colour in both sets."""
    ub = plan.ub
    spans = [(size, "#888888", "C" * (name == RESIDENT), name) for name, size in ub.held]
    for number, buffers in enumerate(ub.buffers):
        if len(buffers) > _FIRST_ROWS + _LAST_ROWS:
            size = sum(each.nbytes for each in buffers)
            spans.append((size, _COLOURS[number], f"set {number}", f"set {number}"))
            continue
        for index, each in enumerate(buffers):
            title = f"set {number}, {plan.graph.label(each.member)}"
            spans.append((each.nbytes, _COLOURS[index % len(_COLOURS)], str(each.member), title))
    if ub.areas:
        spans.append((ub.areas[0].offset - ub.end, "none", "", "free"))
        spans += [(area.nbytes, "#888888", "", str(area)) for area in ub.areas]
    boxes = (
        f'<div title="{html.escape(printable(title))}: {size} bytes" style="width:'
        f'{size / ub.budget:.2%};background:{colour};overflow:hidden">{text}</div>'
        for size, colour, text, title in spans
    )
    style = "display:flex;margin:0.5em 0;border:1px solid #888;color:#fff;text-align:center"
    return f'<div style="{style}">{"".join(boxes)}</div>'
