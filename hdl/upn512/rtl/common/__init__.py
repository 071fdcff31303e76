"""Pieces that several blocks share."""
