"""Scoreboards: what a golden model expects, held against what a design does."""
