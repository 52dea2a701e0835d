"""The code blocks of the README and the docs, and how a page of them is run.

Comments directly above a block change how it is tested:

    <!-- not run: REASON -->           it is only parsed
    <!-- tested with "A" as "B" -->    it runs with that text replaced, to save time
    <!-- saved as NAME -->             it is written to that file, for later blocks to read
    <!-- exits with 2 -->              its commands must end with that status
    <!-- printed -->                   the block before it must have printed each of its lines

A Python block whose first line is `# NAME.py` is saved under that name too.
"""

import re
import runpy
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from markdown_it import MarkdownIt

# These run from top to bottom, as a reader follows them. Elsewhere each sample stands alone.
GUIDES = "tutorial.md", "policies.md", "pool-policies.md"
_LANGUAGES = {"py": "python", "bash": "sh", "shell": "sh", "console": "sh"}
_GPUVEC = re.compile(r"(?:scripts/)?gpuvec ")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str
    not_run: bool = False
    replacements: tuple[tuple[str, str], ...] = ()
    file: str | None = None
    status: int = 0
    printed: bool = False

    @property
    def place(self):
        return f"{self.page}:{self.line}"

    @property
    def tested_text(self):
        text = self.text
        for old, new in self.replacements:
            assert old in text, f"{self.place}: the block has no {old!r} to replace"
            text = text.replace(old, new)
        return text


def read_blocks(page):
    comments = []
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type == "html_block":
            comments += re.findall(r"<!--\s*(.*?)\s*-->", token.content, re.DOTALL)
            continue
        if token.type == "fence":
            language = _LANGUAGES.get(token.info, token.info)
            block = Block(page.name, token.map[0] + 1, language, token.content)
            if language == "python" and (named := re.match(r"# (\w+\.py)\n", block.text)):
                block = replace(block, file=named[1])
            for comment in comments:
                block = _with_comment(block, comment)
            yield block
        comments = []


def _with_comment(block, comment):
    if re.fullmatch(r"not run: .+", comment, re.DOTALL):
        return replace(block, not_run=True)
    if found := re.fullmatch(r'tested with "(.+?)" as "(.*)"', comment):
        return replace(block, replacements=(*block.replacements, found.groups()))
    if found := re.fullmatch(r"saved as ([\w.-]+)", comment):
        return replace(block, file=found[1])
    if found := re.fullmatch(r"exits with (\d)", comment):
        return replace(block, status=int(found[1]))
    if comment == "printed":
        return replace(block, printed=True)
    raise ValueError(f"{block.place}: {comment!r} is not a comment that doc_samples.py lists")


def run_guide(page, command, capsys):
    """Runs its blocks in order, in this process and folder. Python's share one namespace."""
    script, printed = ModuleType("__main__"), ""
    try:
        for block in read_blocks(page):
            if block.not_run:
                continue
            if block.printed:
                _check_printed(block, printed)
            elif block.file:
                _save(block)
            elif block.language == "python":
                _run_python(block, script)
                printed = "".join(capsys.readouterr())
            elif block.language == "sh":
                printed = "".join(_run_commands(block, command))
    finally:
        for file in Path().glob("*.py"):  # another page may have a module of the same name
            sys.modules.pop(file.stem, None)


def _save(block):
    (file := Path(block.file)).write_text(block.tested_text, "utf-8")
    if block.language == "python":
        sys.modules.pop(file.stem, None)  # it may replace an earlier version
        shutil.rmtree("__pycache__", ignore_errors=True)
        runpy.run_path(block.file)


def _run_python(block, script):
    code = compile("\n" * block.line + block.tested_text, block.page, "exec")
    main, sys.modules["__main__"] = sys.modules["__main__"], script
    sys.path_importer_cache.pop(str(Path.cwd()), None)  # it may not know the newest files
    try:
        with patch.object(sys, "path", [str(Path.cwd()), *sys.path]):
            exec(code, vars(script))
    finally:
        sys.modules["__main__"] = main


def _run_commands(block, command):
    """Gives what each printed."""
    for line in block.tested_text.replace("\\\n", " ").splitlines():
        if not (words := shlex.split(line, comments=True)):
            continue
        assert _GPUVEC.match(line) and not {"|", "&&", ";"} & {*words}, (
            f"{block.place}: only plain gpuvec commands can be run; "
            f"put {line!r} in a block that is marked as not run"
        )
        redirected = words[-2:-1] == [">"]
        done = command(words[1:-2] if redirected else words[1:])
        assert done.status == block.status, f"{block.place}: {line}\n{done.err}"
        if redirected:
            Path(words[-1]).write_text(done.out, "utf-8")
        yield done.err if redirected else done.out + done.err


def _check_printed(block, printed):
    """Spacing is ignored, and `...` stands for any text."""
    words = " ".join(printed.split())
    for line in block.tested_text.splitlines():
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        found = re.search(rf"(?<!\S){pattern}(?!\S)", words) or not pattern
        assert found, f"{block.place}: {line!r} is not in what was printed:\n{printed}"
