trace_sources = files('bus_guard.c', 'claim.c', 'log.c', 'notes.c', 'sampler.c', 'trace.c')
