"""Install the pinned EDA tools, unless suitable ones are on PATH."""

from argparse import ArgumentParser, Namespace

from upn512.cli.report import Report
from upn512.tools import TOOLS, find_tool
from upn512.tools.install import install

from . import doctor


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="install the pinned tools afresh")


def run(args: Namespace) -> Report:
    if args.force:
        install(force=True)
    for name in TOOLS:
        find_tool(name)
    return doctor.run(args)
