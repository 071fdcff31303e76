"""Schedulers and the data path between ports."""
