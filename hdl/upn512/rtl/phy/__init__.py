"""The physical layer: PCS, RS-FEC and the clock crossings between a link and a transceiver."""

from .phy import Phy, attach_phy, line_ports, status_layout, xgmii_ports

__all__ = ["Phy", "attach_phy", "line_ports", "status_layout", "xgmii_ports"]
