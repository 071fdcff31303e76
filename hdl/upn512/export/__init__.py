"""The Verilog writer, the hand-off files and synthesis."""
