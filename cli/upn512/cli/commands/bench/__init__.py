"""Measure the switch under load."""

COMMANDS: dict[str, str] = {
    "collectives": "sweep collectives over sizes, beside the unicast baselines",
    "moe": "time a mixture-of-experts layer, beside unicast",
    "sharded": "time a reduce-scatter beside an all-gather",
    "tiers": "permutations, jobs, an incast and diagnosis on leaves and spines",
    "replay": "run a small training step, and give the error of upn replay on it",
    "memory": "goodput and latency of small loads and stores",
    "link": "goodput against bit error rate, beside a formula",
    "fec": "codewords that the PHY loses against raw errors, beside a formula",
    "traffic": "throughput and latency of the crossbar under unicast load",
    "scale": "build time, memory and speed of the RTL against its radix",
    "speed": "start-up, speed beside cocotb, and growth of the rtl engine",
}
