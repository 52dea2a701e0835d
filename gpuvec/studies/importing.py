"""A caller's own policy, from `module:Class` or `file.py:Class`.

Importing runs code, so the text must come from the command line or from a function's argument, and
never from a scenario, a sweep's folder or a request to the dashboard.
"""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.inputs.policy import Policy


def is_reference(text: str) -> bool:
    """Whether it names code, and not a built-in policy."""
    return ":" in text or text.strip().endswith(".py")


def reference(cls: type, anywhere: bool = False) -> str:
    """What to type for a class: its file, unless the module's name finds that from here.

    With `anywhere`, it must not depend on the working folder.
    """
    name, file = cls.__module__, getattr(sys.modules.get(cls.__module__), "__file__", None)
    by_name = file is None or "." in name or Path(file).name == "__init__.py"
    if by_name or (not anywhere and Path(str(file)).resolve() == Path(f"{name}.py").resolve()):
        return f"{name}:{cls.__qualname__}"
    return f"{file}:{cls.__qualname__}"


def import_policy(role: str, text: str) -> Policy:
    """Import a class and make an instance with its defaults, or import an instance."""

    def error(problem: str) -> InputError:
        return InputError(f"{role} {text!r}: {problem}")

    source, _, name = text.rpartition(":")
    is_file = source.endswith(".py")
    if not (_is_dotted(name) and (is_file or _is_dotted(source))):
        raise error("write MODULE:CLASS or FILE.py:CLASS, as in my_module:MyPolicy")
    file = Path(source if is_file else f"{source}.py").expanduser()
    if is_file and not file.is_file():
        raise error("there is no such file; check the path")
    try:
        module = _imported(source, file.resolve())
    except (Exception, SystemExit) as raised:
        if isinstance(raised, ModuleNotFoundError) and f"{source}.".startswith(f"{raised.name}."):
            raise error(
                f"there is no module {source} in this folder, or installed; check its name, or "
                f"give its file, as in path/to/{source.rpartition('.')[2]}.py:{name}"
            ) from None
        raise error(f"importing it raised {_described(raised)}; fix the module") from raised
    try:
        found = attrgetter(name)(module)
    except AttributeError:
        names = _policies_in(module)
        remedy = suggest(name, names) if names else "it defines no policy, so check its name"
        raise error(f"{source} has no {quote(name)}; {remedy}") from None
    if isinstance(found, Policy):
        return found
    if not (isinstance(found, type) and issubclass(found, Policy)):
        raise error(f"{name} is not a policy; derive it from a base class in gpuvec.policies")
    try:
        return found()
    except Exception as raised:
        raise error(
            f"{name}() raised {_described(raised)}; give each of its parameters a valid default"
        ) from raised


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _imported(name: str, file: Path) -> ModuleType:
    """Import the file or, where there is none, the module of that name.

    A file is imported once, and under its own name unless that is taken, as `queue` is.
    """
    # Last, so that a file there cannot take the place of a library that is yet to be imported.
    if (folder := str(file.parent if file.is_file() else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    if not file.is_file():
        return importlib.import_module(name)
    name = file.stem
    if not name.isidentifier() or _file_of(name) != file:
        name = f"policy_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _file_of(name: str) -> Path | None:
    """The file that `import name` gives."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        file = getattr(importlib.util.find_spec(name), "origin", None)
    return Path(file).resolve() if file else None


def _policies_in(module: ModuleType) -> list[str]:
    return [
        name
        for name, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, Policy)
        if not member.__module__.startswith("gpuvec.")
    ]


def _described(raised: BaseException) -> str:
    """Describe it in one line, with its place in the caller's code. A SyntaxError has that."""
    said = " ".join(str(raised).split())
    frames = traceback.extract_tb(raised.__traceback__)
    places = [f" ({f.filename}, line {f.lineno})" for f in frames if f.name == "<module>"]
    return f"{type(raised).__name__}: {said}{''.join(places[:1])}"
