"""The xPU side: transport, semantics, collectives and the fabric manager."""
