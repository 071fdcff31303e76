"""Readers of training jobs: SimAI and AICB workloads, PyTorch profiler traces and Chakra traces."""

from .job import Group, Job, Program, Task, Transfer
from .reader import read_job

__all__ = ["Group", "Job", "Program", "Task", "Transfer", "read_job"]
