"""Tables and names as plain text, in which users' words are never markup."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable, Sequence


def printable(text: object) -> str:
    """`text` on one line, with control characters spelt out as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def shortened(text: str, width: int) -> str:
    """`text`, cut to `width` characters with dots at the end if it is longer."""
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(count: int, noun: str) -> str:
    """`1 tile`, `2 tiles`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> str:
    """An aligned table whose lines never wrap. `right` names the columns to align right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # A rule of hyphens, which every terminal and encoding can show.
    ruled = box.Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
    table = Table(box=ruled, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for title in header:
        table.add_column(Text(printable(title)), justify="right" if title in right else "left")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
