"""A module or package for each design under test. Importing it registers the tests on its benches."""

BENCHES = {
    **{name: name for name in ("switch", "link", "stream_link", "phy", "xpu")},
    **dict.fromkeys(("llr_sender", "llr_receiver", "credit_sender", "credit_receiver"), "llr"),
    **{name: name for name in ("parser", "router", "buffer", "crossbar", "contribution", "egress")},
    **{name: name for name in ("output_queue", "engine_queue")},
    **dict.fromkeys(("fence", "contribution_fence"), "fence"),
    **{name: name for name in ("alu", "engine", "registers")},
}
"""The module of each bench."""
