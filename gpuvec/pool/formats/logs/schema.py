"""The keys of a scenario that say how to read a job log."""

from typing import Annotated

from pydantic import BeforeValidator

from gpuvec.inputs.schema import FileName, Section, word

Unit = Annotated[str, word("ns", "us", "ms", "s", "min", "h", "d")]


class Columns(Section):
    """The file's name for each field. Null leaves a field out, though the file has it."""

    submit: str | None = None
    duration: str | None = None
    gpus: str | None = None
    limit: str | None = None
    start: str | None = None
    end: str | None = None
    id: str | None = None
    state: str | None = None


class TimeUnits(Section):
    submit: Unit | None = None
    duration: Unit | None = None
    limit: Unit | None = None
    start: Unit | None = None
    end: Unit | None = None


def _for_all_fields(value: object) -> object:
    return dict.fromkeys(TimeUnits.model_fields, value) if isinstance(value, str) else value


class LogFile(Section):
    file: FileName
    format: Annotated[str, word("csv", "sacct", "swf")] | None = None
    columns: Columns = Columns()
    time_unit: Annotated[TimeUnits, BeforeValidator(_for_all_fields)] = TimeUnits()
    date_order: Annotated[str, word("dmy", "mdy", "ymd")] | None = None
    decimal: Annotated[str, word("point", "comma")] | None = None
