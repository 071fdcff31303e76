"""The parser and the ingress buffers."""

from .buffer import Buffer
from .credits import Refunds
from .parser import Parser

__all__ = ["Buffer", "Parser", "Refunds"]
