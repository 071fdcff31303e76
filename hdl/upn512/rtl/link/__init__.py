"""The MAC, link layer retry and credits."""
