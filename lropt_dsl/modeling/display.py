"""Small tables for results, as aligned text and as HTML in which every cell is escaped."""

from collections.abc import Sequence
from html import escape

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows) -> str:
    """Rows with the first column aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def html_table(rows: Rows, caption: str, header: bool = True) -> str:
    """A table whose first column names its rows. With `header`, the first row names its columns."""
    lines = []
    for i, row in enumerate(rows):
        tags = ["th" if j == 0 or (header and i == 0) else "td" for j in range(len(row))]
        style = f'style="text-align: {"right" if header else "left"}"'
        cells = (f"<{t} {style}>{escape(cell)}</{t}>" for t, cell in zip(tags, row, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    # The classes stop MathJax from reading a label such as "$ in, $ out" as a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="text-align: left">{escape(caption)}</caption>{"".join(lines)}</table>'
    )
