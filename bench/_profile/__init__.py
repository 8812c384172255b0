"""The memory profiler. Importing it loads nothing: `recording` runs inside users' programs."""
