"""The memory profiler. Importing it loads nothing: `_recording` runs inside users' programs."""
