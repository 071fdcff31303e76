"""Rigs for the link tests. Three builds serve them all."""

import random
from dataclasses import replace

import pytest

from upn512.model.link import LinkPartner
from upn512.protocol.link import fabric_settings
from upn512.verif.link.ends import PushEnd
from upn512.verif.link.rig import Rig
from upn512.verif.link.soak import small_config


@pytest.fixture(params=[64, 512])
def config(request):
    return small_config(request.param)


@pytest.fixture
def plain(config):
    """The RTL (`a`) and the golden partner (`b`), both as after reset."""
    return Rig(PushEnd(config), LinkPartner(config), watch=True)


@pytest.fixture
def fabric(config):
    """Makes the same pair with LLR and credits on and up. Keywords change both ends' settings."""

    def make(partner_buffer=config.buffer_bytes, **changes):
        settings = fabric_settings(config, 16) | changes
        partner = LinkPartner(replace(config, buffer_bytes=partner_buffer), settings)
        rig = Rig(PushEnd(config, settings), partner, watch=True)
        rig.bring_up()
        return rig

    return make


@pytest.fixture
def frames():
    """Makes distinct frames of the given lengths."""
    rng = random.Random(0)
    return lambda lengths: [rng.randbytes(length) for length in lengths]
