"""Measure the switch under load."""

COMMANDS: dict[str, str] = {
    # One line for each module of this package.
}
