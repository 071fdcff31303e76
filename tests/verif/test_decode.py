"""The host's decoder under the stimulus that the RTL parser gets."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from upn512.protocol import InputError
from upn512.protocol.shim import Computation
from upn512.verif.kit.bench import configure
from upn512.verif.sequences.frames import Frames
from upn512.verif.sequences.ingress import IngressProbes

CONFIG = configure("small", {})


@settings(max_examples=400)
@given(st.integers(0, 1 << 32), st.sampled_from([0, 6, 14, 15, 19, 20, 48, 400]), st.binary(max_size=200))
def test_any_bytes_decode_or_are_refused(seed, kept, junk):
    probes = IngressProbes(Frames(CONFIG, Random(seed)), 1, 7, [0, 1, 2])
    good = probes.contribution()
    expected = Computation.decode(good)
    try:
        decoded = Computation.decode(probes.scrambled()[:kept] + junk)
    except InputError as error:
        assert str(error)
    else:
        assert len(decoded.payload) in (0, decoded.length)
        again = Computation.decode(decoded.encode(1))
        assert again == decoded
    assert Computation.decode(good) == expected
    assert (expected.source, expected.group, len(expected.payload)) == (1, 7, expected.length)
