"""AICB's tables: the calls of one rank in order, or those of one rank in each of some pipeline stages."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from upn512.protocol import InputError

from ..values import squash
from .job import (
    RECEIVE,
    SEND,
    Job,
    Program,
    Scale,
    Transfer,
    amount,
    check_tasks,
    transfer_name,
    whole_amount,
    within,
)
from .layout import Layout

FORMAT = "AICB"
HEADER = re.compile(r"(?i)\b(?:comm[ _-]?type|msg[ _-]?size)[\" ]*([,;\t|])")
"""Finds the table's header, and in it the delimiter."""

_NEEDED = ("comm_type", "comm_group", "comm_group_size", "msg_size")
_COMPUTATION, _EPOCH_END = "computation", "epoch_end"
_START_UP = ("init", "warmup")
_GROUPS = {"ep_dp": "dp_ep", "all_nodes": "all"}


class _Row(NamedTuple):
    line: int
    name: str
    stage: str
    group: str = ""
    ranks: int = 0
    """0 if the row does not say."""
    nbytes: int = 0
    us: float = 0.0


@dataclass
class _Section:
    ranks: list[int]
    rows: list[_Row] = field(default_factory=list)


def read_aicb(text: str, scale: Scale) -> Job:
    """The job, with a program for each section of the table."""
    sections, notes = _sections(text), list[str]()
    rows = [row for section in sections for row in section.rows]
    if not any(row.group for row in rows):
        raise InputError("it lists no collective")
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row.group] = max(sizes[row.group], row.ranks)
    tp, dp, ep, pp = (sizes[name] or 1 for name in ("tp", "dp", "ep", "pp"))
    named = max((rank + 1 for section in sections for rank in section.ranks), default=0)
    xpus = scale.fixed_at(max(named, tp * dp * pp, *sizes.values()))
    if not sizes["tp"] and sizes["dp"] and xpus % (dp * pp) == 0:
        tp = xpus // (dp * pp)
    if not any(row.us for row in rows):
        notes.append("The file gives no compute times, so the step is its communication alone.")
    layout = Layout(xpus, tp, ep, pp)
    return Job(FORMAT, xpus, [_program(section, layout) for section in sections], notes)


def _sections(text: str) -> list[_Section]:
    delimiter = found[1] if (found := HEADER.search(text)) else ","
    table = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    sections, columns = [_Section([])], list[str]()
    try:
        for cells in table:
            line = " ".join(cells).strip()
            if line.startswith("["):
                sections.append(_Section([int(rank) for rank in re.findall(r"(?i)rank ?(\d{1,9})", line)]))
            elif "commtype" in squash(line[:200]) and "commtype" in map(squash, cells):
                columns = [squash(cell) for cell in cells]
                if missing := [name for name in _NEEDED if squash(name) not in columns]:
                    raise InputError(f"its header has no column {missing[0]}")
            elif line and columns and not line.startswith("#"):
                with within(f"line {table.line_num}"):
                    sections[-1].rows += _rows(table.line_num, columns, cells)
                    check_tasks(len(sections[-1].rows))
    except csv.Error as error:
        raise InputError(f"line {table.line_num}: {error}") from error
    if not columns:
        raise InputError("its header has no column comm_type")
    return [section for section in sections if section.rows]


def _rows(line: int, columns: list[str], cells: list[str]) -> list[_Row]:
    if len(cells) < len(columns):
        raise InputError(f"the header has {len(columns)} fields, and this row has {len(cells)}")
    values = ["" if cell.strip().lower() == "none" else cell.strip() for cell in cells]
    row = dict(zip(columns, values, strict=False))
    kind, stage = row["commtype"].lower().removeprefix("commtype."), row.get("stage", "")
    if kind == _EPOCH_END:
        return [_Row(line, kind, stage)]
    if kind == _COMPUTATION:
        if len(values) > len(columns):  # the commas of a matrix's shape are not quoted
            row = dict(zip(reversed(columns), reversed(values), strict=False))
        # A workload has nanoseconds here. The log of a run, which also has bandwidths, has milliseconds.
        us = amount(row.get("elapsedtime") or 0, "_elapsed_time") * (1e3 if row.get("algbw") else 1e-3)
        return [_Row(line, kind, row.get("stage", ""), us=us)]
    if (name := transfer_name(kind)) is None:
        raise InputError(f"{row['commtype'][:40]!r} is not a collective")
    group = row["commgroup"].lower().removeprefix("commgroup.").removesuffix("_group") or "all"
    ranks = 0 if name in (SEND, RECEIVE) else whole_amount(row["commgroupsize"] or 0, "comm_group_size")
    nbytes = whole_amount(row["msgsize"] or (0 if name == "barrier" else ""), "msg_size")
    check_tasks(count := whole_amount(row.get("count") or 1, "count"))
    return [_Row(line, name, stage, _GROUPS.get(group, group), ranks, nbytes)] * count


def _program(section: _Section, layout: Layout) -> Program:
    """Each row waits for the one before, as when AICB runs them."""
    epochs: list[list[tuple[_Row, Transfer | None]]] = [[]]
    for row in section.rows:
        if row.name == _EPOCH_END:
            epochs.append([])
        else:
            epochs[-1].append((row, _transfer(row, layout)))
    epochs = [epoch for epoch in epochs if epoch]
    program = Program(min(section.ranks, default=0))
    program.listed = [transfer for epoch in epochs for _, transfer in epoch if transfer]
    if len(epochs) > 1 and epochs[0][0][0].stage.lower().startswith(_START_UP):
        del epochs[0]
    program.steps = max(1, len(epochs))
    after: list[int] = []
    forward: Counter[str] = Counter()
    for epoch in epochs:
        for row, transfer in epoch:
            if transfer is None:
                after = [program.compute(row.stage, row.us, after)]
                continue
            after = [program.communicate(row.stage, transfer, after)]
            if transfer.is_message and row.group == "pp":
                forward[row.name] += row.stage.startswith("forward")
                program.last_pipelined = after[0]
    if micro_batches := max(forward.values(), default=0) / program.steps:
        program.bubble = (layout.pp - 1) / micro_batches
    return program


def _transfer(row: _Row, layout: Layout) -> Transfer | None:
    if row.name == _COMPUTATION:
        return None
    with within(f"line {row.line}"):
        group = layout.neighbours() if row.name in (SEND, RECEIVE) else layout.group(row.group, row.ranks)
    return Transfer(row.name, row.nbytes, group, row.nbytes)
