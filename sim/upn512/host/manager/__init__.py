"""The fabric manager. It knows the switches' registers and the xPUs' messages, and nothing else."""

from .health import Finding, HealthReport
from .ledger import Binding, Tenant
from .manager import Manager

__all__ = ["Binding", "Finding", "HealthReport", "Manager", "Tenant"]
