"""The commands that gpuvec prints, written so that a shell runs them as they stand."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from gpuvec.inputs.document import plain, typed_value
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.importing import reference
from gpuvec.studies.variants import ROLES, role_of


def program() -> str:
    """What to type for gpuvec: its name if the shell finds it so, or else its path."""
    started = os.environ.get("GPUVEC_COMMAND") or next(iter(sys.argv), "")
    return _program(started, os.environ.get("PATH"))


@lru_cache(maxsize=1)
def _program(started: str, search_path: str | None) -> str:
    if Path(started).name != "gpuvec":  # a user's own program, or `python -m`
        started = str(Path(sys.executable).with_name("gpuvec"))
        if not Path(started).is_file():
            return shell_line([sys.executable, "-m", "gpuvec"])
    found = shutil.which("gpuvec", path=search_path)
    same = found is not None and os.path.realpath(found) == os.path.realpath(started)
    return "gpuvec" if same else shell_line([started])


def command_line(*words: object) -> str:
    return f"{program()} {shell_line(map(str, words))}"


def shell_line(words: Iterable[str]) -> str:
    """Quote the words. One with a character that cannot be printed is written as $'...'."""
    return " ".join(shlex.quote(own) if own.isprintable() else _escaped(own) for own in words)


def _escaped(word: str) -> str:
    def escape(letter: str) -> str:
        if letter.isprintable():
            return "\\" * (letter in "\\'") + letter
        # Python holds a byte of a file's name that is not UTF-8 as a surrogate in this range.
        errors = "surrogateescape" if "\udc80" <= letter <= "\udcff" else "surrogatepass"
        return "".join(f"\\x{byte:02x}" for byte in letter.encode(errors=errors))

    return f"$'{''.join(map(escape, word))}'"


def as_argument(path: str | Path) -> str:
    """A path that cannot be taken for an option."""
    return "./" * str(path).startswith("-") + str(path)


class Origin(BaseModel):
    """What to type for one variant. It is only ever printed, and so causes no import."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    scenario: str | None = None  # a bundled name or a path; None where it is not known
    config: str | None = None
    policies: dict[str, str] = {}  # by role: a built-in name, or MODULE:CLASS
    settings: list[tuple[str, Any]] = []  # in order

    @classmethod
    def of(cls, variant: Scenario) -> Self:
        """With paths that hold in any working folder."""
        document = variant.document
        scenario = document.source if document.origin == "bundled" else None
        if document.path and document.path.is_file() and not is_device(document.path):
            scenario = str(document.path.absolute())
        policies, settings = {}, [own for own in document.settings if not role_of(own[0])]
        for role, own in document.policies.items():
            policies[role] = reference(own.cls, anywhere=True)
            settings += [(f"{role}.{key}", value) for key, value in own.parameters.items()]
        return cls(
            scenario=scenario, config=document.config, policies=policies, settings=plain(settings)
        )

    def replay(self, seed: int) -> str:
        return self._command("replay", seed, self.policies, self.settings)

    def dashboard(self, seed: int) -> str | None:
        """None where the dashboard cannot be given this variant."""
        built_in = (name in ROLES[role].built_in for role, name in self.policies.items())
        if self.scenario is None or self.scenario.lower().endswith(".ini") or not all(built_in):
            return None
        others = dict(self.policies)
        router = {"router": others.pop("router")} if "router" in others else {}
        chosen = [(ROLES[role].path, name) for role, name in others.items()]
        return self._command("dashboard", seed, router, [*self.settings, *chosen])

    def _command(
        self, name: str, seed: int, policies: Mapping[str, str], settings: list[tuple[str, Any]]
    ) -> str:
        words = [name, as_argument(self.scenario or "SCENARIO"), "--seed", str(seed)]
        words += ["-c", self.config] if self.config else []
        for role, policy in policies.items():
            words += [f"--{role}", policy]
        for path, value in settings:
            words += ["--set", f"{path}={typed_value(value)}"]
        return command_line(*words)


def is_device(path: Path) -> bool:
    """Whether it is a name like /dev/stdin, which means another file to another process."""
    return str(path.absolute()).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/"))
