"""The frames and sizes of PAUSE and PFC."""

import pytest

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.pause import pause_frame, pause_headroom, pfc_frame, reset_pause_settings
from upn512.protocol.presets import PRESETS
from upn512.protocol.registers import port_registers


def test_the_frames_are_ethernet_s():
    header = "0180c2000001 0255504effff 8808"
    assert pause_frame(0x1234) == bytes.fromhex(header + "0001 1234").ljust(60, b"\0")
    times = "0102 0000 0000 0000 0000 0000 0000 fffe"
    assert pfc_frame({0: 0x102, 3: 0, 7: 0xFFFE}) == bytes.fromhex(header + "0101 0089" + times).ljust(
        60, b"\0"
    )
    with pytest.raises(InputError, match="quanta must be from 0 to 65535"):
        pause_frame(1 << 16)
    with pytest.raises(InputError, match="priority must be from 0 to 7, not 8"):
        pfc_frame({8: 1})


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_the_thresholds_after_reset_are_lossless_on_a_preset_s_link(preset):
    config = SwitchConfig.preset(preset.name)
    free = 2 * config.credits - reset_pause_settings(config)["pause_xoff"]
    assert 2 * preset.link_delay * config.beat_bytes / 84 < pause_headroom(config, preset.link_delay) <= free


def test_the_option_adds_registers_that_are_off_and_moves_none():
    plain, pausing = (port_registers(SwitchConfig(pause_frames=on)) for on in (False, True))
    assert plain.items() < pausing.items()
    assert [pausing[name].reset for name in ("pause_obey", "pause_send", "pfc_obey", "pfc_send")] == [0] * 4
