"""Running a tool, and saying why it failed."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from upn512.protocol.errors import RunError

_TAIL_LINES = 25
_LINE_CHARACTERS = 400


def run_tool(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    timeout: float | None = None,
) -> str:
    """Run `command`, without a shell, and return its stdout and stderr together.

    `log` receives the output as it comes. A failure or a timeout, in seconds, raises `RunError` with
    the end of the output.
    """
    name = Path(command[0]).name
    with log.open("w+b") if log else tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                [os.fspath(word) for word in command],
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise RunError(f"could not start {name}: {error.strerror}: {error.filename}") from error
        try:
            failure = _describe(process.wait(timeout))
        except subprocess.TimeoutExpired:
            failure = f"did not finish in {timeout:g} s"
        finally:
            _stop(process)
        output.seek(0)
        text = output.read().decode(errors="replace")
    if failure:
        raise RunError(f"{name} {failure}{_excerpt(text)}")
    return text


def _describe(status: int) -> str | None:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    if status < 0:
        return f"ended on signal {-status} ({signal.strsignal(-status)})"
    return f"failed with exit status {status}" if status else None


def _stop(process: subprocess.Popen[bytes]) -> None:
    # Ask first: make passes the request on to its compilers.
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _excerpt(text: str) -> str:
    """The end of a log, after its first error if that came earlier."""
    lines = text.rstrip().splitlines()
    earlier, shown = lines[:-_TAIL_LINES], lines[-_TAIL_LINES:]
    first_error = next((line for line in earlier if re.search(r"%Error|\berror:|^ERROR", line)), None)
    if first_error:
        shown = [first_error, "...", *shown]
    return (
        "".join(["; its log ends:", *(f"\n  {line[:_LINE_CHARACTERS]}" for line in shown)]) if shown else ""
    )
