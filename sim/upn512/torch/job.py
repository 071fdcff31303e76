"""Joins this process to its job's fabric, when the first group is made."""

import os
from itertools import count
from pathlib import Path
from typing import Any

import torch.distributed as dist

from upn512.protocol import InputError
from upn512.service.client import Client, start_server

from .group import UpnGroup

_fabrics = count()
_first: UpnGroup | None = None
"""The group that started the fabric, and whose end is the fabric's."""


def create_group(options: Any, _backend_options: object) -> UpnGroup:
    """What `init_process_group` and `new_group` call. The default group comes with no list of ranks."""
    global _first
    members = tuple(options.global_ranks_in_group or range(options.group_size))
    rank, timeout = members[options.group_rank], options.timeout.total_seconds()
    if _first is not None and not _first.destroyed:
        return UpnGroup(_first.client, members, rank, options.group_id, timeout)
    if dist.is_initialized() and len(members) != dist.get_world_size():
        raise InputError("the first group with the backend upn must hold every rank")
    # torchrun's store outlives both a restart of the ranks and `destroy_process_group`.
    key = f"socket/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_fabrics)}"
    if rank == 0:
        options.store.set(key, os.fsencode(start_server(len(members), timeout)))
    client = Client(Path(os.fsdecode(options.store.get(key))), rank)
    _first = UpnGroup(client, members, rank, options.group_id, timeout, first=True)
    return _first
