"""The software around the switches: xPUs, the fabric manager, and the calls that users make."""
