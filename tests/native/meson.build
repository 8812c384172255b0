test_core = static_library(
  'core',
  core_sources,
  c_args: core_arguments,
  include_directories: [core_headers, core_internals],
  dependencies: threads,
)
harness = static_library('harness', 'harness.c', include_directories: core_headers)

# The linker sends the core's system calls through this test, which makes them fail.
wrapped = ['syscall', 'munmap', 'mprotect', 'madvise', 'pthread_create']
link_arguments = {'faults': ['-Wl,--wrap=' + ',--wrap='.join(wrapped)]}
link_arguments += {'other_threads': ['-Wl,--wrap=os_move,--wrap=os_release']}
wrapped = ['open64', 'mkostemp64', 'fstatfs64', 'fallocate64', 'pwrite64']
wrapped += ['syscall', 'mprotect', 'madvise']
link_arguments += {'spill': ['-Wl,--wrap=' + ',--wrap='.join(wrapped)]}

sanitizers = get_option('b_sanitize')
names = ['threads', 'fork', 'ledger', 'sizing', 'trace', 'reuse', 'requests']
names += ['stats_page']
if not sanitizers.contains('thread')
  names += ['placement', 'blocks', 'frames', 'random', 'overdraft', 'lock_order']
  names += ['other_threads', 'policy']
endif
# An emulator does not pass resource limits on to the kernel, and a sanitizer has pages of its own.
if sanitizers == 'none' and not meson.is_cross_build()
  names += ['faults', 'restricted', 'pages', 'hosts']
elif not sanitizers.contains('thread')
  names += 'faults'
endif
if not meson.is_cross_build()
  names += 'spill'
endif
# Sanitizers and emulators make a fork slow.
arguments = 'restricted' in names ? {'fork': ['1000']} : {}

foreach name : names
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    include_directories: [core_headers, core_internals],
    c_args: core_arguments,
    link_with: harness,
    link_whole: test_core,
    link_args: link_arguments.get(name, []),
    dependencies: threads,
  )
  test(
    name,
    program,
    args: arguments.get(name, []),
    timeout: 300,
    env: {'TSAN_OPTIONS': 'halt_on_error=1:die_after_fork=0', 'UBSAN_OPTIONS': 'halt_on_error=1'},
  )
endforeach
