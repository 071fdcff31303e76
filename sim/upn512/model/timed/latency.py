"""Pipeline depths of the RTL, in cycles. They decide when things happen, never what happens."""

TRANSMIT = {64: 5, 128: 6, 256: 7, 512: 7}
"""By width: from a beat entering a link end to that beat on the line."""
RECEIVE = 5
"""From a beat on the line to that beat leaving the link end."""
CONTROL = 6
"""From a control word on the line to its effect, with the time that it took to be sent."""
REWIND = 5
"""From a NACK's effect to the replay buffer giving the first beat again."""
QUEUE = 6
"""From a frame's last beat leaving the link end to its first request for an output."""
ROUTER = 3
"""What a leaf or a spine adds to `QUEUE`, to `CUT_THROUGH` and to `RESULT`."""
CUT_THROUGH = 14
"""From the first beat of a frame that cuts through, on the line, to its first request for an output."""
CROSSBAR = 9
"""From a match to the frame's first beat leaving the crossbar."""
SHORTEST_TRANSFER = 7
"""From one match of an input or an output to its next, however short the frame."""
GRANT = 4
"""From a match to the first cycle in which other inputs see that the output is taken."""
RETRY, BUS_RETRY = 4, 2
"""From a request that lost its output, or the multicast bus, to the next."""
TILED_CROSSBAR = 16
"""With tiles: from a match to the frame's first beat leaving an empty output queue."""
TILED_RETRY, TILED_PAUSE = 5, 8
"""From a request that lost to that input's next, and to the output's next grant."""
PATH_RELEASE = 5
"""How much later than its input a path is free for another match."""
RESULT = 18
"""From a contribution's first beat at the engine to the first request of a reply that it causes."""
ANSWER = 4
"""From a frame's end, or a credit's return, to the word that tells of it."""
GLOBAL_REGISTER, PORT_REGISTER, COUNTER, SLOT_COMMAND = 6, 9, 14, 20
"""Register accesses."""
BRANCH = 2
"""What a tiled switch adds to the access of a port's register."""
