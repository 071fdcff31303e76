"""Workloads, sweeps, closed-form estimates and plots."""
