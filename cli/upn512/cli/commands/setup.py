"""Install the pinned EDA tools, unless suitable ones are on PATH."""

import shutil
from argparse import ArgumentParser, Namespace

from upn512.cli.report import Report
from upn512.tools import TOOLS, find_tool
from upn512.tools.install import install
from upn512.tools.places import builds_root

from . import doctor


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="install the pinned tools afresh")
    parser.add_argument("--clear-builds", action="store_true", help="delete the cached builds, to free disk")


def run(args: Namespace) -> Report:
    if args.clear_builds:
        shutil.rmtree(builds_root(), ignore_errors=True)
    if args.force:
        install(force=True)
    for name in TOOLS:
        find_tool(name)
    return doctor.run(args)
