"""Create or update a virtual environment for this checkout: `bootstrap.py VENV [EXTRA...]`.

It needs nothing but Python, not even pip. It only adds and upgrades, so packages of your own survive.
"""

import sys

if sys.version_info < (3, 11):  # noqa: UP036 (this is what tells an older Python so)
    sys.exit("upn512 needs Python 3.11 or newer: name one, as in `make PYTHON=python3.12`")

import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
import tomllib
import venv
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements.lock"
BOOTSTRAP_PIP = "pip-25.2-py3-none-any.whl"
BOOTSTRAP_PIP_SHA256 = "6d67a2b4e7f14d8b31b8b52648866fa717f45a1eb70e83002f4331d07e953717"


def main(environment: Path, extras: list[str]) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["dependencies"],
        *(item for name in extras for item in project["optional-dependencies"][name]),
    ]
    state = repr((wanted, project["version"], LOCK.read_text(), str(ROOT)))
    stamp = environment / "-".join([".installed", *extras])
    python = environment / "bin" / "python"

    environment.mkdir(parents=True, exist_ok=True)
    with (environment / ".bootstrap-lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if python.exists() and stamp.exists() and stamp.read_text() == state:
            return
        print(f"Installing the Python packages into {environment}", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        if not python.exists() or not (environment / "pyvenv.cfg").exists():
            for stale in (*environment.glob("bin/python*"), *environment.glob(".installed*")):
                stale.unlink()
            venv.create(environment, symlinks=True)
        if not succeeds(python, "-m", "pip", "--version") and not succeeds(python, "-m", "ensurepip"):
            fetch_pip(python)
        install = [
            str(python),
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
        ]
        subprocess.run([*install, "--constraint", LOCK.name, *wanted], cwd=ROOT, check=True)
        if not is_linked(python, project["version"]):
            subprocess.run([*install, "--no-deps", "--editable", "."], cwd=ROOT, check=True)
        stamp.write_text(state)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def is_linked(python: Path, version: str) -> bool:
    """Whether the environment runs this checkout's sources, as this version."""
    probe = "import importlib.metadata as m, upn512.cli as c; print(m.version('upn512'), c.__path__[0])"
    answer = subprocess.run([python, "-I", "-c", probe], capture_output=True, text=True).stdout
    return answer.strip() == f"{version} {ROOT / 'cli' / 'upn512' / 'cli'}"


def fetch_pip(python: Path) -> None:
    """Debian and Ubuntu ship Python without ensurepip, and adding it takes root."""
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
    with urlopen(page, timeout=120) as response:
        link = re.search(rf'href="([^"#]*{re.escape(BOOTSTRAP_PIP)})', response.read().decode())
    if link is None:
        sys.exit(f"{page} does not offer {BOOTSTRAP_PIP}")
    with urlopen(urljoin(page, link[1]), timeout=120) as response:
        content = response.read()
    if hashlib.sha256(content).hexdigest() != BOOTSTRAP_PIP_SHA256:
        sys.exit(f"the download of {BOOTSTRAP_PIP} is damaged")
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(folder, BOOTSTRAP_PIP)
        wheel.write_bytes(content)
        subprocess.run([python, wheel / "pip", "install", "--quiet", "--no-index", wheel], check=True)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).absolute(), sys.argv[2:])
    except (OSError, subprocess.CalledProcessError) as error:
        cause = "pip failed, as it says above" if isinstance(error, subprocess.CalledProcessError) else error
        sys.exit(f"could not install the Python packages: {cause}")
