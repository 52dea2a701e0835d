"""The parts of a report as Markdown, and the whole as a page of HTML.

The functions take plain text. This is the one place where that meets markup, and is escaped.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import cycle, pairwise
from string import Template
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

_MARKUP = re.compile(
    r"""[\\`*\[\]|\#$@{}] | ~(?=\S)
    | (?<![^\W_])_ | _(?![^\W_])  # within a word, _ is no emphasis
    | :(?=\S) | (?<=www)\.        # bare links, and emoji
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_OR_RULE = re.compile(r"^(\d*)((?<=\d)[.)](?!\d)|(?<!\d)[-+=](?![\d.]))")


class Cell(NamedTuple):
    text: str
    note: str = ""  # in smaller type
    style: str = ""  # "number", "code" or "strong"


class Picture(NamedTuple):
    file: str
    caption: str
    png: bytes

    def __str__(self) -> str:
        return f"![{paragraph(self.caption)}]({self.file})\n\n{aside(self.caption)}"


def paragraph(text: str) -> str:
    escaped = escape(_MARKUP.sub(r"\\\g<0>", " ".join(text.split())), quote=False)
    return _LIST_OR_RULE.sub(r"\1\\\2", escaped)


def aside(text: str) -> str:
    return f"*{paragraph(text)}*"


def heading(text: str, level: int = 2) -> str:
    return f"{'#' * level} {paragraph(text)}"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {paragraph(item)}" for item in items)


def warning(items: Iterable[str]) -> str:
    return "> **Read this first**\n>\n" + "\n".join(f"> - {paragraph(item)}" for item in items)


def command(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}sh\n{text}\n{fence}"


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    first = rows[0] if rows else [Cell("")] * len(headings)
    rules = ["---:" if cell.style == "number" else "---" for cell in first]
    lines = [map(paragraph, headings), rules, *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Cell) -> str:
    # Dialects disagree about a pipe inside a table's code, so such a command is set as text.
    if cell.style == "code" and not re.search(r"[|`\r\n]", cell.text):
        return f"`{cell.text}`"
    text = f"**{paragraph(cell.text)}**" if cell.style == "strong" else paragraph(cell.text)
    return f"{text} {aside(f'({cell.note})')}" if cell.note else text


def html(title: str, markdown: str, pictures: Mapping[str, bytes]) -> str:
    """A page that needs no other file. The `pictures` are by the names that the Markdown has."""
    converter = MarkdownIt("commonmark", {"html": False}).enable("table")
    blocks = converter.parse(markdown)
    for token in (token for block in blocks for token in block.children or ()):
        if token.type == "image":
            png = b64encode(pictures[str(token.attrs["src"])]).decode()
            token.attrs["src"] = f"data:image/png;base64,{png}"
    _label_cells(blocks)
    body = converter.renderer.render(blocks, converter.options, {})
    body = re.sub("<strong>(better|worse)", r'<strong class="\1">\1', body)
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.substitute(title=escape(title), body=body)


def _label_cells(blocks: Sequence[Token]) -> None:
    """Give each cell its column's heading, which a narrow screen shows beside it."""
    headings: list[str] = []
    labels = iter(headings)
    for token, inner in pairwise(blocks):
        if token.type == "thead_open":
            headings = []
        elif token.type == "th_open":
            headings.append("".join(part.content for part in inner.children or ()))
        elif token.type == "tbody_open":
            labels = cycle(headings)
        elif token.type == "td_open":
            token.attrs["data-label"] = next(labels)
