"""The link's settings, status, events and words as Amaranth layouts."""

from amaranth.lib import data

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.link import CREDIT_FIELDS, LINK_EVENTS, LINK_SETTINGS, LINK_STATUS, SEQ_FIELDS

SETTINGS_LAYOUT = data.StructLayout({setting.name: setting.bits for setting in LINK_SETTINGS})
STATUS_LAYOUT = data.StructLayout({field.name: field.bits for field in LINK_STATUS})
EVENTS_LAYOUT = data.StructLayout({event.name: 1 for event in LINK_EVENTS})

SEQ_BODY = data.StructLayout(SEQ_FIELDS)
CREDIT_BODY = data.StructLayout(CREDIT_FIELDS)


def free_layout(config: SwitchConfig) -> data.ArrayLayout:
    """Credits given back in one cycle, for each VC."""
    return data.ArrayLayout(range(config.max_frame_cells + 3), VCS)
