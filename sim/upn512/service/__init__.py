"""One simulated fabric, shared by the processes of a job. It needs no torch; docs/torch.md describes it."""
