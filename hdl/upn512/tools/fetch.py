"""Solves and links conda packages: `fetch.py CHANNEL PREFIX SPEC...`.

It runs as a process of its own because rattler's threads cannot be cancelled, need an event loop of
their own, and can crash an interpreter that exits under them.
"""

import asyncio
import os
import signal
import sys
import threading


async def _solve_and_link(channel: str, prefix: str, *specs: str) -> None:
    import rattler

    wanted = [spec.replace("linux-64", str(rattler.Subdir.current())) for spec in specs]
    records = await rattler.solve([channel], wanted, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def _die_with_parent() -> None:
    # The parent holds the lock on the prefix, and the other end of stdin.
    os.read(0, 1)
    os._exit(1)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        asyncio.run(_solve_and_link(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        print(*str(error).split(), flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _main()
