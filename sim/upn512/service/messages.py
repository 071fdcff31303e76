"""What ranks and the fabric's server say to each other."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    """The operations that a rank can post."""

    ALL_REDUCE = "all-reduce"
    REDUCE = "reduce"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_GATHER = "all-gather"
    BROADCAST = "broadcast"
    ALL_TO_ALL = "all-to-all"
    GATHER = "gather"
    SCATTER = "scatter"
    BARRIER = "barrier"
    SEND = "send"
    RECV = "recv"

    @property
    def reduces(self) -> bool:
        return self in (Kind.ALL_REDUCE, Kind.REDUCE, Kind.REDUCE_SCATTER)

    @property
    def exchanges(self) -> bool:
        """Whether each pair of ranks has a block of its own."""
        return self in (Kind.ALL_TO_ALL, Kind.GATHER, Kind.SCATTER)

    @property
    def collective(self) -> bool:
        return self not in (Kind.SEND, Kind.RECV)


@dataclass(frozen=True)
class Join:
    """A rank's first message."""

    rank: int


@dataclass(frozen=True)
class Post:
    """A rank's part in an operation. Its payload is the rank's input. All ranks here are the job's."""

    ticket: int
    """The rank's own number for it."""
    kind: Kind
    group: str
    members: tuple[int, ...]
    timeout: float
    """Seconds for which a wait may go on while the other ranks have not posted their parts."""
    dtype: str = "uint8"
    """As NumPy names it."""
    sizes: tuple[int, ...] = ()
    """Bytes: the buffer's, or each member's block's. In an exchange, the blocks that this rank sends."""
    expects: tuple[int, ...] = ()
    """In an exchange, the bytes that this rank receives from each member."""
    op: str = ""
    peer: int | None = None
    """The root, or the other end of a message. A receive without one takes any member's."""
    tag: int = 0

    def __str__(self) -> str:
        words = [str(self.kind)]
        if self.sizes:
            words.append(f"of {' + '.join(map(str, self.sizes))} bytes of {self.dtype}")
        if self.op:
            words.append(f"({self.op})")
        if self.peer is not None:
            relation = {Kind.SEND: "to", Kind.RECV: "from"}.get(self.kind, "rooted at")
            words.append(f"{relation} rank {self.peer}")
        if self.tag:
            words.append(f"with tag {self.tag}")
        return " ".join(words)


@dataclass(frozen=True)
class Wait:
    """The rank's later calls follow this operation in simulated time."""

    ticket: int
    blocks: bool
    """False if the rank only took a future or polled, so that its program may go on regardless."""


@dataclass(frozen=True)
class Leave:
    """A rank's last message. The server answers by closing the connection."""


@dataclass(frozen=True)
class Ready:
    """The server's first message: the fabric is up, or why it is not."""

    error: str | None = None


@dataclass(frozen=True)
class Result:
    """The end of a rank's part. Its payload is the rank's output."""

    ticket: int
    error: str | None = None
    source: int | None = None
    """The sender of a received message."""


Message = Join | Post | Wait | Leave | Ready | Result
