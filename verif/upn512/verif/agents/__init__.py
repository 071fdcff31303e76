"""Agents: each drives or watches one kind of interface, and knows nothing of what it checks."""
