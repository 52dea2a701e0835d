"""The blocks that a report is made of, and how they are written as Markdown and as HTML.

All their text is plain. This is the one place where it meets markup, and is escaped.
"""

import re
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

import jinja2

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_MARKUP = re.compile(
    r"""[\\`*\[\]|\#$@{}] | ~(?=\S)
    | (?<![^\W_])_ | _(?![^\W_])  # within a word, _ is no emphasis
    | :(?=\S) | (?<=www)\.        # bare links, and emoji
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_OR_RULE = re.compile(r"^(\d*)((?<=\d)[.)](?!\d)|(?<!\d)[-+=](?![\d.]))")


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str
    aside: bool = False


class Bullets(NamedTuple):
    items: Sequence[str]
    warning: bool = False


class Cell(NamedTuple):
    text: str
    note: str = ""  # in smaller type
    style: str = ""  # "number", "code", "better" or "worse"


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


class Picture(NamedTuple):
    file: str
    caption: str
    png: bytes


class Command(NamedTuple):
    text: str


Block = Heading | Paragraph | Bullets | Table | Picture | Command


def html(blocks: Sequence[Block]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuvec.studies.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html").render(blocks=blocks)


def markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_text(text)}"
        case Paragraph(text):
            return _text(text)
        case Bullets(items, warning=True):
            return "> **Read this first**\n>\n" + "\n".join(f"> - {_text(own)}" for own in items)
        case Picture(file, caption):
            return f"![{_text(caption)}]({file})\n\n{_text(caption)}"
        case Command(text):
            fence = _fence(text, 3)
            return f"{fence}sh\n{text}\n{fence}"
        case Table(headings, rows):
            first = rows[0] if rows else [Cell("")] * len(headings)
            rules = ["---:" if cell.style == "number" else "---" for cell in first]
            lines = [map(_text, headings), rules, *(map(_cell, row) for row in rows)]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n".join(f"- {_text(item)}" for item in block.items)


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(text.split())).translate(_ENTITIES)
    return _LIST_OR_RULE.sub(r"\1\\\2", escaped)


def _fence(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


def _cell(cell: Cell) -> str:
    # Dialects disagree about a pipe inside a table's code, so such a command is set as text.
    if cell.style == "code" and not re.search(r"[|`\r\n]", cell.text):
        return f"`{cell.text}`"
    note = f"({cell.note})" if cell.note and not cell.note.startswith("(") else cell.note
    return _text(f"{cell.text} {note}")
