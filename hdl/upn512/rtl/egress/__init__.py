"""Traffic classes and stall handling before a link."""
