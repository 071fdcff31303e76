"""The parser and the ingress buffers."""
