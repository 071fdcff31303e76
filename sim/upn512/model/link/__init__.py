"""The golden model of the link: docs/link-layer.md as plain Python."""

from .partner import Delivery, Fate, LinkPartner
from .xgmii import Decoder, Encoder, Verdict, WireFrame, with_fcs

__all__ = ["Decoder", "Delivery", "Encoder", "Fate", "LinkPartner", "Verdict", "WireFrame", "with_fcs"]
