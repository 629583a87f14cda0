# Everything comes from the system's packages. All that are missing are reported together.

set(missing_packages "")

macro(ckptdb_find_c_library name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${name})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(system::${name} UNKNOWN IMPORTED)
    set_target_properties(system::${name} PROPERTIES
      IMPORTED_LOCATION "${${name}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
  else()
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

macro(ckptdb_find_package name debian_package)
  find_package(${name} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
ckptdb_find_c_library(lmdb lmdb.h liblmdb-dev)
ckptdb_find_c_library(zstd zstd.h libzstd-dev)
ckptdb_find_c_library(xxhash xxhash.h libxxhash-dev)
ckptdb_find_package(fmt libfmt-dev)
ckptdb_find_package(nlohmann_json nlohmann-json3-dev)
if(CKPTDB_CLI)
  ckptdb_find_package(CLI11 libcli11-dev)
endif()
if(CKPTDB_TESTS)
  ckptdb_find_package(Catch2 catch2)
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Some libraries are missing. On Debian or Ubuntu, install them with:\n"
                      "  sudo apt-get install ${missing_packages}")
endif()

# Only x86 builds of xxHash have run-time dispatch, and not every distribution enables it.
include(CheckCXXSymbolExists)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_LIBRARIES system::xxhash)
check_cxx_symbol_exists(XXH3_128bits_dispatch xxh_x86dispatch.h CKPTDB_XXHASH_DISPATCH)
cmake_pop_check_state()
if(NOT CKPTDB_XXHASH_DISPATCH AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(WARNING "This xxHash was built without DISPATCH=1, so hashing will use SSE2 only.")
endif()
