"""Which slot rule a frame met, for coverage."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from upn512.model.slots import ReductionEngine, Slot
from upn512.protocol import DType, Op
from upn512.protocol.shim import TO_GROUP, Kind, read_fields


class RuleWatch:
    """Notes a slot before the model takes a frame, so that `bins` can say afterwards what happened."""

    def __init__(self, engine: ReductionEngine, rank: int, frame: bytes) -> None:
        self._engine, self._rank, self._fields = engine, rank, read_fields(frame)
        self._before = deepcopy(engine.slots.get(self._fields["slot"]))

    def bins(self, events: Mapping[str, int]) -> Iterator[str]:
        """The bins of the frame, given the counters that it moved."""
        slot, fields = self._before, self._fields
        kind = Kind(fields["kind"]).name.lower()
        if slot is None:
            yield "S1.unbound"
        elif events.get("reduce_drop_epoch"):
            yield "S1.other_epoch" if slot.epoch != fields["epoch"] else "S1.other_group"
        elif events.get("reduce_drop_member"):
            yield "S2.non_member"
        elif events.get("reduce_drop_generation"):
            behind = (slot.open - fields["generation"]) % (1 << 32)
            yield "S4." + {0: "unasked_answer", 1: "nothing_finished", 2: "too_old"}.get(behind, "ahead")
        elif fields["generation"] != slot.open and slot.kept:
            yield f"S3.{kind}.{'result' if slot.kept.result_for >> self._rank & 1 else 'notice'}"
        elif slot.frozen:
            yield f"S5.{kind}"
        elif events.get("reduce_repeat"):
            yield f"S7.{kind}"
        elif events.get("reduce_mismatch") and slot.started:
            other_mode = slot.started.pull == (kind == "push")
            differing = [name for name, value in slot.started.signature.items() if fields[name] != value]
            yield f"S8.{kind}_in_other_mode" if other_mode else f"S8.{differing[0]}"
        else:
            yield f"S9.{kind}" if slot.started else f"S6.{kind}{'_whole_group' * fields['whole_group']}"
            if events.get("reduce_completed"):
                yield from self._completion(slot)

    def _completion(self, slot: Slot) -> Iterator[str]:
        fields = self._fields
        if fields["kind"] == Kind.PUSH:
            member = slot.members >> fields["destination"] & 1
            yield "S11.push_to_" + (
                "group" if fields["destination"] == TO_GROUP else "member" if member else "nobody"
            )
        else:
            yield "S11.pull" if fields["kind"] == Kind.ANSWER else "S11.pull_from_nobody"
        if self._engine.slots[fields["slot"]].open == 0:
            yield "S11.generation_wraps"
        config, length = self._engine.config, fields["length"]
        sizes = {0: "empty", config.slot_bytes: "whole_slot"}
        yield "S13.chunk." + sizes.get(
            length, "partial_beat" if length % config.beat_bytes else "whole_beats"
        )
        if length and fields["kind"] != Kind.REQUEST:
            yield f"reduce.{DType(fields['dtype']).label}.{Op(fields['op']).name.lower()}"
            if config.mixed_precision and fields["widen"]:
                yield f"S16.{'whole_slot' if 2 * length == config.slot_bytes else 'part'}"
                yield f"S16.{Kind(fields['kind']).name.lower()}"
