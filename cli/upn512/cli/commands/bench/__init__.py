"""Measure the switch under load."""

COMMANDS: dict[str, str] = {
    "link": "goodput against bit error rate, beside a formula",
    "traffic": "throughput and latency of the crossbar under unicast load",
}
