"""What software sees of an xPU in RTL: its sizes, descriptors, completions and registers."""
