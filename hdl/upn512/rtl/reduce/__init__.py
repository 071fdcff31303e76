"""The reduction engine."""
