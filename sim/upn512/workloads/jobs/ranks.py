"""What the readers of traces share: whose trace a file is, and the groups that its ranks name."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from upn512.protocol import InputError

from .job import SEND, Group, Transfer, checked_xpus

_IN_A_NAME = re.compile(r"(?i)(?:rank|worker)[-_]?(\d{1,6})(?!\d)|[._](\d{1,6})\.et(?:\.gz)?$")


class Ranks:
    """The files that have been read, and one `Group` for each that any of them names."""

    def __init__(self) -> None:
        self.files: dict[int, str] = {}
        self._groups: dict[tuple[str, tuple[int, ...]], Group] = {}

    def claim(self, file: str, rank: int | None = None) -> int:
        """A file's rank: the one that it states, or else the one in its name, or else the next."""
        if rank is None:
            found = [*_IN_A_NAME.finditer(PurePath(file).name)]
            rank = int(found[-1][1] or found[-1][2]) if found else len(self.files)
        if rank in self.files:
            raise InputError(f"it is a trace of rank {rank}, and so is {self.files[rank]}; give one of them")
        self.files[checked_xpus(rank + 1) - 1] = file
        return rank

    def group(self, name: str, members: Sequence[int]) -> Group:
        """The group with this name and these members."""
        key = name, tuple(members)
        return self._groups.setdefault(key, Group(name, (key[1],)))

    def message(self, name: str, nbytes: int, rank: int, peer: int | None) -> Transfer:
        """A send or a receive. One whose peer the file does not name goes to an adjacent xPU."""
        other = rank ^ 1 if peer is None else peer
        group = self.group("peers", (rank, other) if name == SEND else (other, rank))
        return Transfer(name, nbytes, group, nbytes, peer=peer)
