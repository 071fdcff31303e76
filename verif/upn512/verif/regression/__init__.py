"""Choosing, building and running tests, and reporting on them."""
