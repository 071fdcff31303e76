"""The two ways in which an operation ends without a result."""


class InputError(ValueError):
    """Input was refused before any work started. The message names the cause."""


class RunError(RuntimeError):
    """A run or a check failed. The message names the cause."""
