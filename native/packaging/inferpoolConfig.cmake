# find_package(inferpool CONFIG) gives the target inferpool::inferpool.
if(NOT TARGET inferpool::inferpool)
  get_filename_component(_inferpool_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(inferpool::inferpool SHARED IMPORTED)
  set_target_properties(inferpool::inferpool PROPERTIES
    IMPORTED_LOCATION "${_inferpool_prefix}/lib/libinferpool.so.1"
    IMPORTED_SONAME libinferpool.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_inferpool_prefix}/include")
  unset(_inferpool_prefix)
endif()
