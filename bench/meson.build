# Native helpers of the benchmarks are built here.
