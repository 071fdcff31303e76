"""The entry point: choose a command, run it, and turn its outcome into output and an exit status."""

import logging
import os
import re
import signal
import sys
import threading
import traceback
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from upn512.protocol import InputError, RunError
from upn512.workloads.values import suggestion

from . import commands
from .report import Report, to_json

EXIT_FAILED = 1
EXIT_REFUSED = 2
EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run `upn` with these arguments, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words
    try:
        with _termination_as_interrupt(), _log_to_stderr():
            report = _run(words, as_json)
            status = EXIT_FAILED if report.failure else 0
            output = _render(report, as_json)
    except _HelpRequested as request:
        report, status, output = Report({}, ""), 0, str(request).rstrip()
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("UPN_DEBUG"):
            traceback.print_exc()
        status, message = _explain(error)
        report = Report({}, "", message)
        output = _render(report, as_json)
    failures = [report.failure] if report.failure else []
    if unwritten := _print(output):
        failures.append(unwritten)
        status = status or EXIT_FAILED
    if failures:
        with suppress(OSError):
            print(f"upn: {'; '.join(failures)}", file=sys.stderr, flush=True)
    return status


def _print(output: str) -> str | None:
    """Write to stdout. Returns the cause of a failure, unless it is only that a pipe's reader has left."""
    try:
        if output:
            print(output, flush=True)
    except OSError as error:
        # Python would otherwise flush the same bytes again on exit, and print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            return f"cannot write to stdout: {error.strerror or error}"
    return None


class _HelpRequested(Exception):
    """Carries the help text to `main`, which prints it like any other output."""


class _Parser(ArgumentParser):
    def print_help(self, file: object = None) -> NoReturn:
        raise _HelpRequested(self.format_help())

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: (--[\w-]+)", message):
            message += suggestion(unknown[1], re.findall(r"--[\w-]+", self.format_help()))
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _run(words: list[str], as_json: bool) -> Report:
    if [word for word in words if word != "--json"] == ["--version"]:
        from importlib.metadata import version

        return Report({"version": version("upn512")}, f"upn {version('upn512')}")
    module, args = parse(words)
    with _stdout_to_stderr(as_json):
        report: Report = module.run(args)
    return report


def parse(words: Sequence[str]) -> tuple[ModuleType, Namespace]:
    """The module of the command that `words` name, and its arguments."""
    module: ModuleType = commands
    prog, words = "upn", list(words)
    while hasattr(module, "COMMANDS"):
        name = _choose(prog, module.COMMANDS, words)
        words.remove(name)
        module, prog = import_module(f"{module.__name__}.{name.replace('-', '_')}"), f"{prog} {name}"
    parser = _parser(prog, module.__doc__)
    module.add_arguments(parser)
    return module, parser.parse_args(words)


def _parser(prog: str, description: str | None) -> _Parser:
    # No abbreviations: one that works today would break when an option is added.
    parser = _Parser(
        prog=prog, description=description, allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object; the rest goes to stderr")
    return parser


def _choose(prog: str, choices: dict[str, str], words: list[str]) -> str:
    name = next((word for word in words if word != "--json"), None)
    if name in ("-h", "--help"):
        listing = "\n".join(f"  {choice:<13}{summary}" for choice, summary in choices.items())
        parser = _parser(prog, f"commands:\n{listing}")
        parser.add_argument("command", help=SUPPRESS)
        parser.usage = f"{prog} COMMAND [options]"
        parser.epilog = (
            f"`{prog} COMMAND --help` lists a command's options; `upn --version` gives the release."
        )
        parser.parse_args([name])
    if name is None:
        raise InputError(f"choose a command: {', '.join(choices)} (see `{prog} --help`)")
    if name not in choices:
        hint = suggestion(name, choices)
        raise InputError(f"{name!r} is not a command of {prog}, which has {', '.join(choices)}{hint}")
    return name


def _render(report: Report, as_json: bool) -> str:
    if not as_json:
        # A file name need not be valid in the terminal's encoding.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return report.text.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding)
    return to_json({**report.data, "error": report.failure} if report.failure else report.data)


def _explain(error: BaseException) -> tuple[int, str]:
    match error:
        case InputError():
            return EXIT_REFUSED, str(error)
        case RunError():
            return EXIT_FAILED, str(error)
        case KeyboardInterrupt():
            return EXIT_INTERRUPTED, "interrupted"
        case MemoryError():
            return EXIT_FAILED, "out of memory"
        case OSError(strerror=str(cause)):
            return EXIT_FAILED, f"{error.filename}: {cause}" if error.filename else cause
    return EXIT_FAILED, f"internal error: {type(error).__name__}: {error} (UPN_DEBUG=1 shows where)"


@contextmanager
def _stdout_to_stderr(wanted: bool) -> Iterator[None]:
    """Keep stdout for the JSON object, also from simulators that write to the descriptor."""
    if not wanted or sys.stdout is None:
        yield
        return
    import ctypes

    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Print the library's warnings as plain lines."""
    logger, handler = logging.getLogger("upn512"), logging.StreamHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Let SIGTERM unwind like Ctrl-C, so that tools are stopped and scratch files removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
