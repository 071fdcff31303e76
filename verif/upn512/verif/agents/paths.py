"""The pins of one path of a tiled crossbar's output."""

from random import Random
from typing import Any

from upn512.model.cycle import Beat, Carried
from upn512.rtl.crossbar import Geometry
from upn512.verif.kit.pins import StructPin

from .beats import BeatCodec


class PathPin:
    """Reads or drives a `Geometry.path`."""

    def __init__(self, dut: Any, name: str, shape: Geometry, random: Random) -> None:
        self._pin, self._random = StructPin(dut, name, shape.path), random
        self._codec = BeatCodec(self._pin, shape.config, random, "flit.beat.")

    def read(self) -> Carried[tuple[Beat, int]] | None:
        if not (beat := self._codec.read()):
            return None
        origin, traffic_class, more = self._pin.fields("origin", "flit.tclass", "more").values()
        return Carried(origin, (beat, traffic_class), bool(more))

    def drive(self, carried: Carried[tuple[Beat, int]] | None) -> None:
        """Without a beat, the fields hold junk."""
        junk = self._random.getrandbits(10)
        origin, (beat, traffic_class), more = carried or (junk, (None, junk), junk & 1)
        fields = {"origin": origin, "flit.tclass": traffic_class, "more": more}
        self._pin.drive(self._codec.pack(beat) | self._pin.pack(**fields))
