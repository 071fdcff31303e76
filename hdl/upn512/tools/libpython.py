"""Python's shared library, which a simulator loads to run cocotb."""

import os
import sys
import sysconfig

from find_libpython import find_libpython

from upn512.protocol.errors import RunError


def require_libpython() -> str:
    """The library's path. Without one, the error is a single line that says how to get it."""
    if chosen := os.environ.get("LIBPYTHON_LOC"):
        if not os.path.isfile(chosen):
            raise RunError(f"LIBPYTHON_LOC names {chosen}, which is not a file: correct it or unset it")
        return os.path.abspath(chosen)
    if found := find_libpython():
        return str(found)
    package = f"libpython{sysconfig.get_python_version()}"
    library = f"DIR/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/{package}.so.1.0"
    raise RunError(
        f"cocotb needs libpython, which {os.path.realpath(sys.executable)} lacks: on Debian or Ubuntu run "
        f"`sudo apt install {package}`, or without root `apt-get download {package} && "
        f"dpkg -x {package}_*.deb DIR` and set LIBPYTHON_LOC={library}"
    )
