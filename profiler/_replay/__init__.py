"""Replaying recorded allocations through a pool."""
