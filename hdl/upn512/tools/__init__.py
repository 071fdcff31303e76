"""Finding, installing and running the EDA tools, and the cache of what they build."""

from .atomic import replacing, write_atomically
from .cache import cached, source_digest
from .locate import TOOLS, Tool, find_tool, locate, tool_env, tool_identity
from .places import cache_root
from .process import run_tool
from .verilate import verilate_library, verilator_link_flags

__all__ = [
    "TOOLS",
    "Tool",
    "cache_root",
    "cached",
    "find_tool",
    "locate",
    "replacing",
    "run_tool",
    "source_digest",
    "tool_env",
    "tool_identity",
    "verilate_library",
    "verilator_link_flags",
    "write_atomically",
]
