import re
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from upn512.engine.sizing import sizing_warnings
from upn512.protocol import PRESETS, InputError, SwitchConfig
from upn512.protocol.config import WIDTHS

SMALL = {"slot_bytes": 64, "max_frame_bytes": 256, "buffer_bytes": 2560, "replay_bytes": 2048}


def test_the_presets():
    assert [preset[:4] for preset in PRESETS.values()] == [
        ("10g", 64, 156.25, 16),
        ("100g", 128, 800, 200),
        ("400g", 512, 800, 480),
    ]
    assert SwitchConfig.preset("10G") == SwitchConfig()
    with pytest.raises(InputError, match="one of 10g, 100g, 400g, not '40g'"):
        SwitchConfig.preset("40g")


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_a_preset_is_sized_for_its_link(preset):
    config = SwitchConfig.preset(preset.name)
    chunks = {"slot_bytes": 4096, "max_frame_bytes": 4228} if preset.width == 512 else {}
    assert config == SwitchConfig(width=preset.width, **preset.options, **chunks).sized_for(preset.link_delay)
    assert config.ports == 8 and not sizing_warnings(config, preset.link_delay)
    assert 2 * config.slots * config.slot_bytes > 2 * preset.link_delay * config.beat_bytes


def test_settings_override_a_preset_and_the_rest_follows_them():
    config = SwitchConfig.preset("100g", link_delay=900, width=256, max_frame_bytes=16380, slots=3)
    assert (config.width, config.slots) == (256, 3) and not sizing_warnings(config, 900)
    assert SwitchConfig.preset("400g", buffer_bytes=8192).buffer_bytes == 8192


def test_numpy_scalars_are_numbers():
    config = SwitchConfig(ports=np.int64(4), slot_bytes=np.uint8(128), ecc=np.True_)
    assert repr(asdict(config)) == repr(asdict(SwitchConfig(ports=4, slot_bytes=128, ecc=True)))
    assert SwitchConfig.preset("400g", link_delay=np.int16(480)) == SwitchConfig.preset("400g")
    for value in (np.float64(4), np.True_, np.array([4]), "4"):
        with pytest.raises(InputError, match="whole number"):
            SwitchConfig(ports=value)


@given(st.sampled_from(WIDTHS), st.integers(0, 100_000) | st.integers(0, 600), st.sampled_from([{}, SMALL]))
def test_a_warning_advises_a_value_that_is_accepted_and_final(width, link_delay, settings):
    config = SwitchConfig(width=width, **settings)
    advice = re.findall(r"(\w+) = .* set it to (\d+)", "\n".join(sizing_warnings(config, link_delay)))
    followed = replace(config, **{name: int(size) for name, size in advice})
    for warning in sizing_warnings(followed, link_delay):
        assert "= 1048576 is too small" in warning and "at its limit" in warning


@pytest.mark.parametrize("name", ["max_frame_bytes", "buffer_bytes", "replay_bytes"])
@pytest.mark.parametrize("width", [64, 512])
def test_a_refusal_names_a_value_that_is_accepted(name, width):
    with pytest.raises(InputError, match=f"{name} must be at least") as refusal:
        SwitchConfig(width=width, **{name: 1024})
    SwitchConfig(width=width, **{name: int(re.search(r"at least (\d+)", str(refusal.value))[1])})


def test_tiles_cut_the_ports_into_spans():
    assert SwitchConfig(ports=5).port_spans == SwitchConfig(ports=5, tile_ports=8).port_spans == [range(5)]
    assert SwitchConfig(ports=5, tile_ports=2).port_spans == [range(2), range(2, 4), range(4, 5)]
    assert len(SwitchConfig.preset("100g", ports=1024).port_spans) == 32


@pytest.mark.parametrize(
    ("ports", "tile_ports", "choices"),
    [(8, 3, "0, 2, 4, 8, 16 or 32"), (8, 64, "0, 2, 4"), (513, 16, "0 or 32")],
)
def test_a_tile_has_a_power_of_two_of_ports_and_a_row_at_most_32_tiles(ports, tile_ports, choices):
    with pytest.raises(InputError, match=f"tile_ports must be {choices}"):
        SwitchConfig(ports=ports, tile_ports=tile_ports)
