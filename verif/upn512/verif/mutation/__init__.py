"""Measures the benches by the share of small faults, put into the Verilog by Yosys, that they notice."""
