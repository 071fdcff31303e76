"""Tells the formats apart by their content, and hands the files to the right reader."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.config import whole

from ..access import decode
from . import aicb, chakra, kineto, simai
from .job import Job, Scale, checked_xpus, within
from .sources import Source, read_sources

_WHOLE_JOBS = {simai.FORMAT: simai.read_simai, aicb.FORMAT: aicb.read_aicb}
_TRACES = {kineto.FORMAT: kineto.read_kineto, chakra.FORMAT: chakra.read_chakra}
_OPENING_BYTES = 1 << 16


def read_job(
    *paths: str | PathLike[str], xpus: int | None = None, default_xpus: int = SwitchConfig.ports
) -> Job:
    """The job in one workload file, or in the traces of some of its ranks.

    `xpus` is the job's size. Without it, that is the file's, or `default_xpus` if the file gives none.
    """
    scale = Scale(None if xpus is None else checked_xpus(whole("xpus", xpus)), default_xpus)
    sources = read_sources(map(Path, paths))
    if (first := next(sources, None)) is None:
        raise InputError("there is no file to replay")
    kind = _format_of(first)
    if kind in _TRACES:
        job = _TRACES[kind](chain([first], _all_of(kind, sources)), scale)
        job.programs.sort(key=lambda program: program.rank)
    elif second := next(sources, None):
        raise InputError(f"{first.name} describes a whole job, so replay it without {second.name}")
    else:
        with within(first.name):
            job = _WHOLE_JOBS[kind](decode(first.data), scale)
    job.notes = list(dict.fromkeys(job.notes))
    return job


def _all_of(kind: str, sources: Iterable[Source]) -> Iterator[Source]:
    for source in sources:
        if (other := _format_of(source)) != kind:
            raise InputError(f"{source.name}: its format is {other}, and that of the first file is {kind}")
        yield source


def _format_of(source: Source) -> str:
    if source.data and (chakra.is_chakra(source.data) or source.name.removesuffix(".gz").endswith(".et")):
        return chakra.FORMAT
    # The words that tell the formats apart are ASCII in any encoding.
    opening = re.sub(rb"[^\t\n\r -~]", b"", source.data[:_OPENING_BYTES]).decode().strip()
    if re.match(r"\{|\[\s*\{", opening):
        return kineto.FORMAT
    if aicb.HEADER.search(opening):
        return aicb.FORMAT
    if simai.is_simai(opening):
        return simai.FORMAT
    if not source.data.strip():
        raise InputError(f"{source.name}: it is empty")
    raise InputError(
        f"{source.name}: it is not a SimAI workload, an AICB table, a PyTorch profiler trace or a Chakra "
        f"trace; it starts with {opening[:40]!r}"
    )
