# Adds to malloc_sources and malloc_dependencies.
