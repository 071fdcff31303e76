"""GTKWave views of the exported Verilog's waves."""

from .blocks import Block
from .cache import cached_outline
from .stages import switch_view
from .view import view_path, write_view

__all__ = ["Block", "cached_outline", "switch_view", "view_path", "write_view"]
