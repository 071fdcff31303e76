"""Tests for faults that mutants showed the others to miss."""

from upn512.protocol.ethernet import MIN_LENGTH
from upn512.verif.sequences.ingress import Probe

from .environment import BENCH, ParserEnv


@BENCH.test()
async def entries_are_independent(env: ParserEnv) -> None:
    """Binding or unbinding one entry of the group table leaves every other as it was."""
    groups = [env.group ^ entry for entry in range(min(env.config.groups, 4))]
    for group in groups:
        await env.bind(group, env.members)
    for changed in groups:
        for bound in (False, True):
            await (env.bind(changed, env.members) if bound else env.change(unbind=changed))
            await env.send(
                Probe(
                    "P4.passes_bound" if bound or group != changed else "P4.unbound",
                    env.frames.multicast(env.port, group, MIN_LENGTH),
                )
                for group in groups
            )
