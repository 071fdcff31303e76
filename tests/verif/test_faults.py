"""The fault campaign passes, and fails when the hosts are broken."""

import pytest

from upn512.host.manager.plane import Plane
from upn512.host.semantics.wire import Piece
from upn512.host.transport.outbox import Outbox
from upn512.protocol import RunError
from upn512.verif.faults import run, run_campaign
from upn512.verif.faults.plan import KINDS


def test_a_batch_on_the_rtl():
    figures = run("batch", 0)
    assert figures["scenarios"] == 20
    assert figures["right_results"] > 100
    assert all(figures[f"{kind}_faults"] for kind in KINDS)


def test_more_scenarios_on_the_model():
    figures = run_campaign(range(20, 45), "model")
    assert figures["named_errors"] > 0
    assert figures["e2e_retries"] > 0


@pytest.mark.parametrize(
    ("owner", "method", "first", "verdict"),
    [
        (Piece, "overlaps", 0, "wrong bytes"),
        (Outbox, "_repair", 0, "recv hangs"),
        (Outbox, "_repair", 3, "failed although the fabric could carry it"),
        (Plane, "unbind", 0, "stay bound"),
    ],
)
def test_a_broken_host_is_caught(monkeypatch, owner, method, first, verdict):
    monkeypatch.setattr(owner, method, lambda *_, **__: None)
    with pytest.raises(RunError, match=verdict):
        run_campaign(range(first, 40), "model")
