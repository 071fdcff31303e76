"""What all host code stands on: the event loop, handles, memory and timers."""
