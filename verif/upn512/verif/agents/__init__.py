"""UVM agents. Each drives or watches one kind of interface, on any design."""
