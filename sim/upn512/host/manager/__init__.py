"""The fabric manager. It reaches the switches through their registers and nothing else."""

from .health import Finding, HealthReport
from .ledger import Binding, Tenant
from .manager import Manager

__all__ = ["Binding", "Finding", "HealthReport", "Manager", "Tenant"]
