"""Tests without a driver or a fabric. They are the design's software and peers, and use every bit of a field.

A driver's addresses, offsets and numbers stay small for as long as a bench can run.
"""

from . import dealing, limits, receiving, recovery, sending

__all__ = ["dealing", "limits", "receiving", "recovery", "sending"]
