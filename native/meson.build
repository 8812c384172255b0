core_sources = files(
  'src/base/brief_lock.c',
  'src/base/bus_guard.c',
  'src/base/checkers.c',
  'src/base/error.c',
  'src/base/futex.c',
  'src/base/lane.c',
  'src/base/lock.c',
  'src/base/machine.c',
  'src/base/os.c',
  'src/base/process.c',
  'src/base/ranges.c',
  'src/base/tags.c',
  'src/budget/admission.c',
  'src/budget/board.c',
  'src/budget/budget.c',
  'src/budget/cgroup.c',
  'src/budget/container.c',
  'src/budget/ledger.c',
  'src/budget/ledger_file.c',
  'src/budget/needs.c',
  'src/budget/stall.c',
  'src/budget/turns.c',
  'src/large/backing.c',
  'src/large/check.c',
  'src/large/frames.c',
  'src/large/gaps.c',
  'src/large/habits.c',
  'src/large/hole_tree.c',
  'src/large/huge.c',
  'src/large/large.c',
  'src/large/listing.c',
  'src/large/patching.c',
  'src/large/placement.c',
  'src/large/region.c',
  'src/large/release.c',
  'src/large/resize.c',
  'src/large/shelves.c',
  'src/large/site.c',
  'src/large/spot.c',
  'src/large/tick.c',
  'src/pool/blocks.c',
  'src/pool/cache.c',
  'src/pool/debug.c',
  'src/pool/fork.c',
  'src/pool/hooks.c',
  'src/pool/job.c',
  'src/pool/libc_trim.c',
  'src/pool/lookup.c',
  'src/pool/outside.c',
  'src/pool/pool.c',
  'src/pool/publish.c',
  'src/pool/queries.c',
  'src/pool/reallocate.c',
  'src/pool/reaper.c',
  'src/pool/registry.c',
  'src/pool/requests.c',
  'src/pool/stats.c',
  'src/pool/upkeep.c',
  'src/pool/warm.c',
  'src/settings/settings.c',
  'src/settings/typos.c',
  'src/settings/units.c',
  'src/small/check.c',
  'src/small/depot.c',
  'src/small/release.c',
  'src/small/slab.c',
  'src/small/small.c',
  'src/trace/claim.c',
  'src/trace/log.c',
  'src/trace/notes.c',
  'src/trace/sampler.c',
  'src/trace/trace.c',
)
core_arguments = get_option('debug') ? ['-DINFERPOOL_CHECK_LOCKS'] : []
core_headers = include_directories('include')
core_internals = include_directories('src')
threads = dependency('threads')

if get_option('native_tests')
  subdir_done()
endif

# A wheel holds no symbolic links, so the file itself is named as its soname.
core_library = shared_library(
  'inferpool',
  core_sources,
  c_args: core_arguments,
  name_suffix: 'so.1',
  include_directories: [core_headers, core_internals],
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_lto=true'],
  link_args: never_unload + ['-Wl,-Bsymbolic-functions'],
  install: true,
  install_dir: package_dir / 'lib',
)
core = declare_dependency(link_with: core_library, include_directories: core_headers)

install_data('include/inferpool.h', install_dir: package_dir / 'include')
install_data('packaging/inferpoolConfig.cmake', install_dir: package_dir / 'lib/cmake/inferpool')
foreach name, folder : {'inferpool.pc': 'pkgconfig', 'inferpoolConfigVersion.cmake': 'cmake/inferpool'}
  configure_file(
    input: 'packaging' / name + '.in',
    output: name,
    configuration: {'version': meson.project_version()},
    install_dir: package_dir / 'lib' / folder,
  )
endforeach
