"""OMNeT++'s wildcards, matched against many dotted paths at once and without backtracking."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import accumulate
from operator import or_

_TOKEN = re.compile(
    r"(?P<open>(?P<index>\[)|\{)(?P<low>[0-9]*)\.\.(?P<high>[0-9]*)(?(index)\]|\})"
    r"|\{(?P<negated>\^?)(?P<set>[^}]+)\}"
    r"|\*\*|\\?."
)


class Paths:
    """The paths are laid end to end, and a set of positions in them is the bits of one integer.

    Each token of a pattern maps the positions reached so far to the next ones in a few integer
    operations, so the time is linear in the pattern.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = list(paths)
        text = "".join(f"{path}\n" for path in self.paths)
        self.starts = [0, *accumulate(len(path) + 1 for path in self.paths)]
        self.first = sum(1 << start for start in self.starts[:-1])
        zeros = {ord(char): "0" for char in set(text)}
        self.chars = {
            char: int(text[::-1].translate(zeros | {ord(char): "1"}), 2)
            for char in set(text) - {"\n"}
        }
        self.any = self._where(lambda char: True)
        self.undotted = self._where(lambda char: char != ".")
        self.digits = self._where(str.isdigit)
        self.numbers: dict[int, int] = defaultdict(int)  # where each can be read
        for match in re.finditer(r"(?=([0-9]+))", text):
            self.numbers[int(match[1])] |= 1 << match.start()

    def matching(self, pattern: str) -> list[str]:
        reached = self.first
        for token in _TOKEN.finditer(pattern):
            if not (reached := self._advance(reached, token)):
                return []
        bits = f"{reached:0{self.starts[-1]}b}"  # the highest position comes first
        ends = zip(self.paths, self.starts[1:], strict=True)
        return [path for path, end in ends if bits[-end] == "1"]

    def _where(self, wanted: Callable[[str], bool]) -> int:
        return reduce(or_, (bits for char, bits in self.chars.items() if wanted(char)), 0)

    def _step(self, reached: int, char: str) -> int:
        return (reached & self.chars.get(char, 0)) << 1

    def _advance(self, reached: int, token: re.Match[str]) -> int:
        if token[0] in ("*", "**"):
            # Adding a run of ones carries from the first position reached to the run's end.
            run = self.undotted if token[0] == "*" else self.any
            return reached | (((reached & run) + run) ^ run)
        if token[0] == "?":
            return (reached & self.undotted) << 1
        if token["index"]:
            return self._step(self._number(self._step(reached, "["), token), "]")
        if token["open"]:
            return self._number(reached, token)
        if token["set"]:
            spans = re.findall(r"(.)(?:-(.))?", token["set"])
            inside = self._where(lambda char: any(a <= char <= (b or a) for a, b in spans))
            return (reached & (self.any ^ inside if token["negated"] else inside)) << 1
        return self._step(reached, token[0][-1])

    def _number(self, reached: int, token: re.Match[str]) -> int:
        low, high = int(token["low"] or 0), float(token["high"] or "inf")
        fitting = reduce(or_, (bits for n, bits in self.numbers.items() if low <= n <= high), 0)
        return ((reached & fitting) + self.digits) & ~self.digits
