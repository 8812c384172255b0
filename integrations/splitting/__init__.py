"""Running a large batch a few rows at a time, where that gives the same result."""
