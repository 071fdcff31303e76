"""The LLR and credit blocks against their models, cycle by cycle."""

import pytest

from upn512.protocol import RunError
from upn512.protocol.link import LINK_EVENTS, RxState, TxState
from upn512.verif.link.lockstep import LOCKSTEPS
from upn512.verif.link.verilated import Build, Verilated


@pytest.mark.matrix
def test_blocks_match_their_models_and_meet_every_llr_event_and_state():
    seen = set()
    for lockstep_type in LOCKSTEPS.values():
        lockstep = lockstep_type(1)
        assert lockstep.compare(Verilated(Build(lockstep_type.block())), 15_000) > 15_000
        seen |= set(lockstep.seen)
    wanted = {event.name for event in LINK_EVENTS if event.name.startswith(("llr_", "flush_"))}
    wanted |= {state.name for state in (*TxState, *RxState)} | {"RESTART", "CC_INIT", "CREDIT_ECHO"}
    assert wanted <= seen


def test_a_difference_is_reported():
    lockstep = LOCKSTEPS["credit-receiver"](1)
    lockstep.model.credits += 1
    with pytest.raises(RunError, match=r"cycle \d+, word_tx_body: expected"):
        lockstep.compare(Verilated(Build(lockstep.block())), 1000)
