"""Measuring the pool against other allocators."""
