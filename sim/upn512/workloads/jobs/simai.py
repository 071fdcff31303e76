"""SimAI's text workloads, which AICB writes: a line of settings, a count, and a row for each layer."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from upn512.protocol import InputError

from ..values import suggestion
from .job import (
    RECEIVE,
    SEND,
    Job,
    Program,
    Scale,
    Transfer,
    amount,
    check_tasks,
    checked_xpus,
    transfer_name,
    whole_amount,
    within,
)
from .layout import Layout

FORMAT = "SimAI"

_POLICY = re.compile(r"(?i)MICRO|DATA|MODEL|DISTRIBUTED_INFERENCE|HYBRID_\w+")
_COLLECTIVES = ("ALLREDUCE", "ALLGATHER", "REDUCESCATTER", "ALLTOALL", "BROADCAST")
_SUFFIXES = {"_EP": "ep", "_DP_EP": "dp_ep"}
_SPELLINGS = {name + suffix: (name, suffix) for name in _COLLECTIVES for suffix in ("", *_SUFFIXES)}
_TP = "model_parallel_npu_group"
_NUMBERS = (_TP, "ep", "pp", "vpp", "ga", "all_gpus", "pp_comm")
_LISTS = ("checkpoints", "checkpoint_initiates")
_FIELDS = 12


class _Phase(NamedTuple):
    """Compute, and the collective that follows it."""

    name: str
    us: float
    transfer: Transfer | None


class _Layer(NamedTuple):
    forward: _Phase
    input_gradient: _Phase
    weight_gradient: _Phase
    update_us: float


class _Settings(NamedTuple):
    numbers: dict[str, int]
    """Those that are given and not 0."""
    lists: dict[str, set[int]]


def is_simai(text: str) -> bool:
    """Whether the text starts with a parallelism policy."""
    _, fields = next(_lines(text), (0, [""]))
    return bool(_POLICY.fullmatch(fields[0]))


def read_simai(text: str, scale: Scale) -> Job:
    """The job, as the one program that all of its ranks follow."""
    (first, words), *lines = _lines(text)
    notes: list[str] = []
    with within(f"line {first}"):
        settings = _settings(words[1:], notes)
        layout = _layout(settings.numbers, scale, notes)
    layers = []
    for number, fields in _counted(lines):
        with within(f"line {number}"):
            layers.append(_layer(fields, layout, tensor="tp" if _TP in settings.numbers else "all"))
    return Job(FORMAT, layout.xpus, [_Step(layers, settings, layout).program], notes)


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.splitlines(), 1):
        if fields := re.sub(r"(^|\s)#.*", "", line).split():
            yield number, fields


def _settings(words: Sequence[str], notes: list[str]) -> _Settings:
    settings = _Settings({}, defaultdict(set))
    for key, text in re.findall(r"([a-z_]\w*)\s*:?((?:\s*[-+]?\d\S*)*)", " ".join(words).lower()):
        values = [whole_amount(word, key) for word in text.split()]
        if key in _LISTS:
            if len(values) - 1 != (values or [0])[0]:
                raise InputError(f"{key} must be a count and as many layers, not {text.strip()!r}")
            settings.lists[key] = set(values[1:])
        elif key not in _NUMBERS:
            notes.append(f"The setting {key!r} is passed over{suggestion(key, _NUMBERS) or '.'}")
        elif len(values) != 1:
            raise InputError(f"{key} must be followed by one number")
        elif values[0]:
            settings.numbers[key] = values[0]
    return settings


def _layout(numbers: dict[str, int], scale: Scale, notes: list[str]) -> Layout:
    tp, ep, pp = (numbers.get(key, 1) for key in (_TP, "ep", "pp"))
    if "all_gpus" in numbers:
        xpus = checked_xpus(scale.xpus or numbers["all_gpus"])
    else:
        xpus = scale.assumed(max(tp, ep) * pp, notes)
    if pp > 1 and "pp_comm" not in numbers:
        notes.append("The file gives no pp_comm, so nothing is sent between pipeline stages.")
    return Layout(xpus, tp, ep, pp)


def _counted(lines: Sequence[tuple[int, list[str]]]) -> Sequence[tuple[int, list[str]]]:
    """The rows after the line that counts them."""
    if not lines:
        raise InputError("it ends after its first line")
    (number, fields), *rows = lines
    if not re.fullmatch(r"[0-9]{1,15}", count := " ".join(fields)):
        raise InputError(f"line {number} must be the number of rows, not {count[:40]!r}")
    if int(count) != len(rows):
        cause = "the file is cut short, or " * (int(count) > len(rows))
        raise InputError(
            f"line {number} counts {count} rows, but {len(rows)} follow: {cause}the count is wrong"
        )
    if not rows:
        raise InputError("it has no rows")
    check_tasks(3 * len(rows))
    return rows


def _layer(fields: Sequence[str], layout: Layout, tensor: str) -> _Layer:
    if (words := len(fields) - _FIELDS + 1) > 1 and fields[words] == "-1":
        fields = [" ".join(fields[:words]), *fields[words:]]
    if len(fields) != _FIELDS:
        raise InputError(f"a row has {_FIELDS} fields, and this one has {len(fields)}")

    def phase(first: int, what: str, group: str) -> _Phase:
        ns, collective, size = fields[first : first + 3]
        nbytes = whole_amount(size, f"the bytes of the {what}")
        transfer = None if collective.upper() == "NONE" else _transfer(collective, nbytes, layout, group)
        return _Phase(f"{fields[0]} {what}", amount(ns, f"the time of the {what}") / 1000, transfer)

    return _Layer(
        phase(2, "forward pass", tensor),
        phase(5, "input gradient", tensor),
        phase(8, "weight gradient", "dp"),
        amount(fields[-1], "the update time") / 1000,
    )


def _transfer(spelling: str, nbytes: int, layout: Layout, group: str) -> Transfer:
    if spelling.upper() not in _SPELLINGS:
        raise InputError(f"{spelling[:40]!r} is not a collective{suggestion(spelling[:40], _SPELLINGS)}")
    name, suffix = _SPELLINGS[spelling.upper()]
    return Transfer(str(transfer_name(name)), nbytes, layout.group(_SUFFIXES.get(suffix, group)), nbytes)


class _Step:
    """Down the rows and back up. Only weight gradients and pipeline messages travel beside compute."""

    def __init__(self, layers: Sequence[_Layer], settings: _Settings, layout: Layout) -> None:
        self.program = program = Program()
        self._after: list[int] = []
        """What the next compute waits for."""
        self._messages: list[int] = []
        numbers, checkpoints = settings.numbers, settings.lists["checkpoints"]
        chunks = numbers.get("ga", 1) * numbers.get("vpp", 1)
        self._neighbours = layout.neighbours() if layout.pp > 1 and "pp_comm" in numbers else None
        self._message_bytes = numbers.get("pp_comm", 0)
        if self._neighbours:
            check_tasks(4 * chunks)
        # The rows hold all micro-batches of a stage. Each virtual stage of each takes an equal share.
        ends = [(row + 1) * chunks // len(layers) - row * chunks // len(layers) for row in range(len(layers))]

        for layer, ended in zip(layers, ends, strict=True):
            program.listed += [phase.transfer for phase in layer[:3] if phase.transfer]
            self._run(layer.forward)
            self._pass_on(ended)
        gradients = []
        for row, ended in zip(reversed(range(len(layers))), ends, strict=True):
            layer = layers[row]
            if row in settings.lists["checkpoint_initiates"]:
                for again in layers[max((each for each in checkpoints if each <= row), default=0) : row]:
                    self._run(again.forward)
            self._run(layer.input_gradient)
            name, us, transfer = layer.weight_gradient
            self._run(_Phase(name, us, None))
            if transfer:
                gradients.append(program.communicate(name, transfer, self._after))
            self._pass_on(ended)
        program.bubble, program.last_pipelined = (layout.pp - 1) / chunks, self._after[0]
        program.compute("update", sum(layer.update_us for layer in layers), [*self._after, *gradients])

    def _run(self, phase: _Phase) -> None:
        self._after = [self.program.compute(phase.name, phase.us, self._after)]
        if phase.transfer:
            self._after = [self.program.communicate(phase.name, phase.transfer, self._after)]

    def _pass_on(self, chunks: int) -> None:
        """Each chunk's messages travel during the next chunk, and the one after that waits for them."""
        if (group := self._neighbours) is None:
            return
        for _ in range(chunks):
            ended, size = self._after[:1], self._message_bytes
            self._after = [*ended, *self._messages]
            self._messages = [
                self.program.communicate("pipeline", Transfer(name, size, group, size), ended)
                for name in (SEND, RECEIVE)
            ]
