"""Files that record a run from the tap on its links: a packet capture and a timeline."""

from .recorder import Recorder, check_outputs, dissector_path

__all__ = ["Recorder", "check_outputs", "dissector_path"]
