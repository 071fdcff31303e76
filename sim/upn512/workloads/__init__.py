"""Readers and writers of the files that users bring: configurations, tensors, routings and jobs."""
