"""Frozen upstreams, and the cache that lets each run once per clip."""
