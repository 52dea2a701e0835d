"""The parts of a report. All their text is plain, and each format escapes it in its own way."""

from collections.abc import Sequence
from typing import NamedTuple


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str
    aside: bool = False


class Points(NamedTuple):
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


Block = Heading | Paragraph | Points | Table | Picture | Command
