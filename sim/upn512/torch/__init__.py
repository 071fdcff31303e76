"""Importing this registers the `torch.distributed` backend "upn". docs/torch.md describes it."""

try:
    import torch.distributed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"upn512.torch needs the extra `torch` of upn512: {error}") from error

from .group import NAME
from .job import create_group

torch.distributed.Backend.register_backend(NAME, create_group, extended_api=True, devices=["cpu"])
