"""The native side of the microbenchmarks, whose cases are in tests/bench/micro."""
