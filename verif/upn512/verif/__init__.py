"""Verification: pyuvm benches, the test plan, proofs and the regression runner."""
