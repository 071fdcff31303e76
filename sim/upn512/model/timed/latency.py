"""Pipeline depths of the RTL, in cycles. They decide when things happen, never what happens."""

TRANSMIT = 5
"""From a beat entering a link end to that beat on the line."""
RECEIVE = 5
"""From a beat on the line to that beat leaving the link end."""
CONTROL = 6
"""From a control word on the line to its effect, with the time that it took to be sent."""
REWIND = 3
"""The line's pause before a replay."""
QUEUE = 6
"""From a frame's last beat leaving the link end to its first request for an output."""
CUT_THROUGH = 14
"""From the first beat of a frame that cuts through, on the line, to its first request for an output."""
CROSSBAR = 9
"""From a match to the frame's first beat leaving the crossbar."""
RESULT = 25
"""From a contribution's first beat at the engine to the first request of a reply that it causes."""
REGISTER_ACCESS = 10
