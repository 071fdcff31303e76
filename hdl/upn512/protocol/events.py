"""What a port counts, beside the events of its link, and what raises an interrupt."""

PARSER_EVENTS = {
    "drop_source": "Frames whose source address is not their ingress port's",
    "drop_unknown": "Frames to an address that is neither a port nor a group",
    "drop_malformed": "Frames with an impossible shim, or of a kind that only the switch sends",
    "drop_group": "Frames for a group that the sender or a listed port is not in",
    "drop_tenant": "Frames that would reach a port outside the sender's reach",
}
BUFFER_EVENTS = {
    "drop_overflow": "Frames that found the ingress buffer full",
    "cut_through_frames": "Frames queued before their end arrived",
}
ENGINE_EVENTS = {
    "reduce_added": "Contributions added",
    "reduce_completed": "Generations completed",
    "reduce_repeat": "Repeats for the open or the finished generation; never added",
    "reduce_mismatch": "Frames that froze a slot, or met a frozen one",
    "reduce_drop_epoch": "Frames for an unbound slot, or with another epoch or group than the slot's",
    "reduce_drop_member": "Frames from a port that is not a member of the slot",
    "reduce_drop_generation": "Frames for another generation, and answers that no request asked for",
    "reduce_missing": "Reports of missing ranks sent",
}
ECC_EVENTS = {
    "ecc_corrected": "Cycles in which a RAM corrected one bit",
    "ecc_failed": "Cycles in which a RAM found two flipped bits",
}
ROUTER_EVENTS = {
    "drop_route": "Frames that lost a copy, or their only one, because no trunk leads to its receiver",
    "marked_frames": "Frames marked because their queue was standing",
}
REPLY_ROUTE_EVENTS = {"reduce_drop_route": "Replies that no trunk could take to their ranks on other leaves"}
TIER_EVENTS = ROUTER_EVENTS | REPLY_ROUTE_EVENTS
"""Only a switch for two tiers has these."""
SWITCH_EVENTS = PARSER_EVENTS | BUFFER_EVENTS | ENGINE_EVENTS | ECC_EVENTS
