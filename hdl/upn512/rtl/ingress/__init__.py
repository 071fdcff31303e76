"""The parser and the ingress buffers."""

from .buffer import Buffer
from .credit_return import CreditReturn
from .parser import Parser

__all__ = ["Buffer", "CreditReturn", "Parser"]
