"""The output queue before an engine. Its tests stand beside those of the queue before a link."""

from .output_queue import CONTRIBUTION_BENCH as BENCH

__all__ = ["BENCH"]
