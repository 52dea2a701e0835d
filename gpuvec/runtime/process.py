"""A second Python process, for work that must not happen in the caller's.

A callback that runs JAX in its own process can wait forever for the thread that called it, and a
fault in a CUDA kernel ruins the process that launched it. `multiprocessing` would not do: it runs
the user's script again, or forks JAX's threads. A worker of loky's outlives a caller that is
killed, and would keep its share of a GPU's memory.
"""

import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from gpuvec.inputs.policy import Policy
from gpuvec.runtime.deferred import jax
from gpuvec.runtime.devices import start_backend

# JAX refuses to start with both of its names for a process's share of a GPU's memory.
_SHARE, _OLD_SHARE = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def pickled(value: Any) -> bytes:
    """A pickle for another process. It holds the code of users' policies, which that may lack."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, type) and issubclass(part, Policy):
                module = sys.modules.get(part.__module__)
                if module and part.__module__.partition(".")[0] != "gpuvec":
                    cloudpickle.register_pickle_by_value(module)
            return super().reducer_override(part)

    before = cloudpickle.list_registry_pickle_by_value()
    try:
        Pickler(data := BytesIO()).dump(value)
    finally:
        for name in cloudpickle.list_registry_pickle_by_value() - before:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return data.getvalue()


class Worker:
    """It starts on first use, and ends when this process does, which closes its pipe.

    One that `runs_jax` starts it as the command does, on the same platform as the caller's.
    """

    def __init__(self, name: str = "its process", runs_jax: bool = False) -> None:
        self._name, self._runs_jax, self._turn = name, runs_jax, threading.Lock()
        self._link: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(
        self, function: Callable[..., Any], *arguments: Any, limit: float | None = None
    ) -> Any:
        """Call the function there. Its result, its error and its warnings arrive here.

        A crash, or taking over `limit` seconds, is an OSError. The next call starts a new process.
        """
        with self._turn:
            process, pipe = self._link = self._link or _start(self._runs_jax)
            try:
                pipe.send((function, arguments))
                if not pipe.poll(limit):
                    raise TimeoutError(f"it had not finished after {limit:.0f} s")
                result, error, warned = pipe.recv()
            except BaseException as problem:  # after Ctrl-C, the next call would get this answer
                self.close()
                if isinstance(problem, EOFError | ConnectionError):
                    raise OSError(f"{self._name} ended with status {process.returncode}") from None
                raise
        for message in warned:
            warnings.warn(message, stacklevel=3)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        if self._link is not None:
            (process, pipe), self._link = self._link, None
            process.kill()
            process.wait()
            pipe.close()


def _start(runs_jax: bool) -> tuple["subprocess.Popen[bytes]", Connection]:
    settings = _beside_jax() if runs_jax else {}
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(runs_jax)],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env={**os.environ, **settings, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    return process, ours


def _beside_jax() -> dict[str, str]:
    """The settings for a process that takes most of the GPU memory that this one's JAX leaves."""
    if jax.default_backend() == "cpu":
        return {"JAX_PLATFORMS": "cpu"}
    taken = 0.75  # JAX's default
    if os.getenv(_PREALLOCATE) not in ("false", "False", "0"):
        taken = float(os.getenv(_SHARE) or os.getenv(_OLD_SHARE) or taken)
    return {_PREALLOCATE: "false", _OLD_SHARE: "", _SHARE: f"{max(0.8 * (1 - taken), 0.01):.3f}"}


def _serve(pipe: Connection, runs_jax: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle
    if runs_jax:
        start_backend()
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = pipe.recv()
            result = error = None
            with warnings.catch_warnings(record=True) as caught:
                try:
                    result = function(*arguments)
                except Exception as raised:
                    error = raised
            pipe.send((result, error, [each.message for each in caught]))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2] == "True")
