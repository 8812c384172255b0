trace_sources = files('trace.c')
