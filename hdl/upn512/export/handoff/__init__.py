"""The folder that `upn generate` writes: the Verilog, and what a team needs to take it into its flow."""

from .contents import handoff_files
from .folder import check_folder, replace_folder

__all__ = ["check_folder", "handoff_files", "replace_folder"]
