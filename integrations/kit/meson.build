# Every shim links a copy of its own, so none of this is exported or shared between runtimes.
kit_library = static_library(
  'kit',
  'catching.c',
  'failures.c',
  'libraries.c',
  'patching.c',
  'allocation.c',
  'stack.c',
  dependencies: core,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
kit = declare_dependency(
  link_with: kit_library,
  include_directories: '..',
  dependencies: [core, dependency('dl'), threads],
)
