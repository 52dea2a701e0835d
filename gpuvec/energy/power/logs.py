"""Finds which tool wrote a log of power, and gives the energy in it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuvec.energy.power import dmon, smi_csv, trace
from gpuvec.energy.power.logged import COMMAND, integrate
from gpuvec.energy.power.result import Energy
from gpuvec.inputs.cells.sheet import Header, find_header
from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.files import not_text, read_text, split_lines

FILE_LIMIT = 2**28
_TRACE_HEADER = ",".join(trace.COLUMNS) + "\n"
_NEEDS = (
    "if it was logged with 'noheader', add a first line that names its columns, like "
    f"'timestamp, power.draw [W]'. A log comes from `{COMMAND}`, `nvidia-smi dmon`, `dcgmi dmon` "
    "or `gpuvec energy measure --trace`"
)


def integrate_log(path: Path | str, interval: float | None = None) -> Energy:
    """Each GPU's energy in a log. `interval` is the seconds between samples that have no times."""
    path = Path(path)
    if _is_long_trace(path):
        return trace.integrate_trace(_header(path, _TRACE_HEADER), _lines(path))
    text = read_text(path, FILE_LIMIT)
    if heading := dmon.find_heading(text):
        log = dmon.read_dmon(path, text, heading, interval)
        energy, timed = integrate(log), "timestamp" in log.sheet
    elif trace.is_trace((header := _header(path, text)).names):
        energy, timed = trace.integrate_trace(header, split_lines(text)), True
    else:
        energy, timed = integrate(smi_csv.read_csv(header, text)), True
    if interval and timed:
        warn(f"{path}: has times of its own, so --interval is not used")
    return energy


def _header(path: Path, text: str) -> Header:
    def likeness(names: list[str]) -> int:
        return 2 if trace.is_trace(names) else len(smi_csv.essentials(names))

    return find_header(path, text, likeness, 2, _NEEDS)


def _is_long_trace(path: Path) -> bool:
    """Days of measuring pass the limit, which a trace as gpuvec wrote it does not need."""
    with suppress(OSError, ValueError):  # `read_text` has the message
        if path.stat().st_size > FILE_LIMIT:
            with path.open("rb") as file:
                return file.read(len(_TRACE_HEADER)) == _TRACE_HEADER.encode()
    return False


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(4096), b""), start=1):
            if len(line) == 4096:
                raise InputError(f"{path}, line {number}: too long for a row; remove it")
            try:
                yield line.decode()
            except UnicodeDecodeError:
                raise not_text(path, number) from None
