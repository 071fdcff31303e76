"""Checks of the ALU."""
