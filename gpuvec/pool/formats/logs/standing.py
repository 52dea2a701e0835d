"""What gives a job its standing in the queue: its user and its priority."""

import numpy as np

from gpuvec.inputs.cells.sheet import BLANKS
from gpuvec.inputs.errors import InputError, check_limit, quote, suggest, warn
from gpuvec.pool.formats.logs.table import LogTable
from gpuvec.pool.model.keys import MAX_PRIORITY, MAX_USERS
from gpuvec.pool.model.log import Labels
from gpuvec.pool.model.units import Ints


def read_users(table: LogTable) -> Labels[str] | None:
    """Names stay as they are written: 007 is not 7, and someone may be called Nan."""
    sheet = table.sheet

    def read() -> Labels[str] | None:
        codes, names = sheet.labels("user", lambda cell: "" if cell == "-1" else cell)
        where = f"{sheet.path}: column {quote(sheet.names['user'])}"
        check_limit(len(names), MAX_USERS, where, "users", "set columns.user to null")
        return Labels(codes, tuple(names)) if any(names) else None

    return table.optional("user", read)


def read_priorities(table: LogTable) -> Ints | None:
    sheet, given = table.sheet, table.spec.priorities
    named = {name.casefold(): number for name, number in given.items()}
    if given and "priority" not in sheet and not table.is_left_out("priority"):
        raise InputError(
            f"{sheet.path}: found no column with the names in 'priorities'; "
            "name it in columns.priority, or remove 'priorities'"
        )

    def read(cell: str) -> int:
        if cell.casefold() in named:
            return named[cell.casefold()]
        if (number := table.numbers.number(cell)) is None and cell.lower() in BLANKS:
            return 0
        if number is None and given:
            raise ValueError(f"is not in 'priorities'; add it, or {suggest(cell, given)[:200]}")
        if number is None:
            example = f'"priorities": {{"{cell[:40]}": 10}}'
            raise ValueError(f"is not a number; give each name its number, as in {example}")
        if not -MAX_PRIORITY <= number <= MAX_PRIORITY or number != int(number):
            raise ValueError(
                f"is not a whole number within {MAX_PRIORITY:,} of 0; scale the priorities, "
                "or set columns.priority to null"
            )
        return int(number)

    # Slurm's own priorities seldom repeat, so reading each by itself would be slow.
    plain = None if given else table.numbers.plain(sheet.cells("priority"))
    if plain is not None and plain.max() <= MAX_PRIORITY and not (plain % 1).any():
        return plain.astype(np.int64)
    numbers = table.optional("priority", lambda: sheet.convert("priority", read))
    if numbers and given and named.keys().isdisjoint(map(str.casefold, sheet.cells("priority"))):
        warn(
            f"{sheet.path}: 'priorities' has no effect, since column "
            f"{quote(sheet.names['priority'])} has none of its names; set columns.priority"
        )
    return None if numbers is None else np.array(numbers, np.int64)
