"""Outlines kept on disk, so that a view of a known design needs no Amaranth."""

import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from upn512.tools import cached, source_digest

from .blocks import Block


def cached_outline(build: Callable[[], Any], top: str, key: Iterable[object]) -> Block:
    """The blocks of the component that `build` makes, whose module is `top`. `key` stands for `build`."""

    def write(folder: Path) -> None:
        from .outline import outline

        (folder / "outline").write_bytes(pickle.dumps(outline(build(), top)))

    folder = cached("outline", [source_digest("protocol", "rtl", "export"), top, *key], write)
    block: Block = pickle.loads((folder / "outline").read_bytes())
    return block
