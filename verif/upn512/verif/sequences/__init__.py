"""Constrained-random stimulus, as generators that any agent can play."""
