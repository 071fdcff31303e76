"""Two tests that can judge no mutant, for test_mutation.py."""

from upn512.verif.benches.llr import LLR_RECEIVER as BENCH


@BENCH.test()
async def sees_nothing(env):
    env.lockstep.step = lambda: ({}, {})
    env.drive()
    await env.cycles(3)


@BENCH.test()
async def always_fails(env):
    env.compare("nothing", 1, 2)
