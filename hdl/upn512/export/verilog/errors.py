"""What the writer raises for a design that it will not print."""


class Unsupported(ValueError):
    """Valid Amaranth that the writer does not take. The argument names the construct."""

    def __init__(self, construct: str, path: str = "") -> None:
        super().__init__(construct, path)
        self.construct, self.path = construct, path

    def __str__(self) -> str:
        return f"{self.path}{': ' if self.path else ''}{self.construct} has no Verilog form"
