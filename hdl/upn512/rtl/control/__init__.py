"""Registers, counters and interrupts."""
