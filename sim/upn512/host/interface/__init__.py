"""All that passes between an xPU and the rest: work, management messages, and its own links."""
