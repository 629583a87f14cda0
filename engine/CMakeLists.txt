# Each folder depends only on those above it in this list.
set(sources "")
foreach(layer core io codec format device history bucket read write edit maintain compact replicate)
  file(GLOB layer_sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  list(APPEND sources ${layer_sources})
endforeach()

# The kernel is compiled at run time, so its files go into the library as one string.
set(kernel_source "")
foreach(part task memory xxh3 kernel)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device/kernel/${part}.hpp)
  file(READ device/kernel/${part}.hpp text)
  string(REGEX REPLACE "#(pragma once|include [^\n]*)" "" text "${text}")
  string(APPEND kernel_source "${text}")
endforeach()
file(CONFIGURE OUTPUT generated/kernel_source.hpp @ONLY CONTENT [[
#pragma once
namespace ckptdb::engine {
inline constexpr const char* kKernelSource = R"kernel(@kernel_source@)kernel";
}
]])

add_library(ckptdb_engine OBJECT ${sources})
target_include_directories(ckptdb_engine PUBLIC . core/include
                           PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(ckptdb_engine
  PUBLIC fmt::fmt
  PRIVATE system::lmdb system::zstd system::xxhash Threads::Threads ${CMAKE_DL_LIBS})
if(CKPTDB_XXHASH_DISPATCH)
  target_compile_definitions(ckptdb_engine PRIVATE CKPTDB_XXHASH_DISPATCH)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_definitions(ckptdb_engine PRIVATE CKPTDB_XXHASH_AVX2)
  set_source_files_properties(codec/hash_avx2.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                              COMPILE_OPTIONS -mavx2)
endif()
if(CKPTDB_HIGHWAY)
  target_link_libraries(ckptdb_engine PRIVATE system::hwy)
  # That file includes itself once for each instruction set.
  set_source_files_properties(codec/vector_loops.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
ckptdb_warnings(ckptdb_engine)
