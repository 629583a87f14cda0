file(GLOB support_sources CONFIGURE_DEPENDS cpp/support/*.cpp fuzz/*targets.cpp)
if(NOT CKPTDB_CONVERTERS)
  list(FILTER support_sources EXCLUDE REGEX /foreign_.*targets.cpp$)
endif()
add_library(ckptdb_test_support STATIC ${support_sources})
# Some tests go below the public API: to the parsers, and to the file-system seam.
target_include_directories(ckptdb_test_support PUBLIC cpp ${PROJECT_SOURCE_DIR}/engine
                           ${PROJECT_SOURCE_DIR}/api/formats)
target_link_libraries(ckptdb_test_support PUBLIC ckptdb_static fmt::fmt system::zstd Threads::Threads)
if(CKPTDB_HIGHWAY)
  target_link_libraries(ckptdb_test_support PUBLIC system::hwy)
endif()
if(CKPTDB_CONVERTERS)
  target_link_libraries(ckptdb_test_support PRIVATE system::isal)
  target_compile_definitions(ckptdb_test_support PRIVATE CKPTDB_CONVERTERS)
endif()
string(COMPARE NOTEQUAL "${CKPTDB_SANITIZE}" "" is_sanitized)
target_compile_definitions(ckptdb_test_support PUBLIC CKPTDB_SANITIZED=${is_sanitized}
                           CKPTDB_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
ckptdb_warnings(ckptdb_test_support)

# The engine loads this in place of CUDA's driver. The kernel reads memory as words of any size.
add_library(simulated_cuda SHARED simulated_cuda/driver.cpp)
target_include_directories(simulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/engine PUBLIC simulated_cuda)
target_compile_options(simulated_cuda PRIVATE -fno-strict-aliasing)
target_compile_definitions(simulated_cuda INTERFACE CKPTDB_SIMULATED_CUDA="$<TARGET_FILE:simulated_cuda>")
ckptdb_warnings(simulated_cuda)

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(ckptdb_tests ${sources} ${PROJECT_SOURCE_DIR}/tools/cli/json.cpp)
# That file is all of Catch2 and none of ckptdb.
set_source_files_properties(cpp/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS -fno-sanitize=all)
target_link_libraries(ckptdb_tests PRIVATE ckptdb_test_support simulated_cuda Catch2::Catch2)
# The time goes into the engine, and optimising Catch2's macros would only slow the build.
target_compile_options(ckptdb_tests PRIVATE -O0)
ckptdb_warnings(ckptdb_tests)

if(CKPTDB_SANITIZE MATCHES fuzzer)
  add_executable(ckptdb_fuzzer fuzz/fuzzer.cpp)
  target_link_options(ckptdb_fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(ckptdb_fuzzer OBJECT fuzz/fuzzer.cpp)  # So that it is still compiled and linted.
endif()
target_link_libraries(ckptdb_fuzzer PRIVATE ckptdb_test_support)
ckptdb_warnings(ckptdb_fuzzer)

# One CTest test for each file, whose name is a tag.
file(GLOB suites CONFIGURE_DEPENDS cpp/*_test.cpp)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  add_test(NAME ${name} COMMAND ckptdb_tests --filenames-as-tags --warn NoAssertions "[#${name}]")
endforeach()

# The remaining tests import and export. minimal_build.sh checks the libraries that cannot.
if(NOT CKPTDB_CONVERTERS)
  return()
endif()

function(ckptdb_program_test name source library)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF UNITY_BUILD OFF)
  target_link_libraries(${name} PRIVATE ${library})
  ckptdb_warnings(${name})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in_empty_folder.sh $<TARGET_FILE:${name}>
                                ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/ort/adamw.ckpt)
endfunction()

ckptdb_program_test(c_api_test c/c_api_test.c ckptdb::ckptdb)
if(CKPTDB_OBJC)
  ckptdb_program_test(objc_test objc/checkpoint_test.m ckptdb::objc)
  set_target_properties(objc_test PROPERTIES LINKER_LANGUAGE C)
endif()

if(NOT CKPTDB_SANITIZE)
  # Compiled here so that the linters see them; the test builds them against an installed copy.
  file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/examples/cpp/*.cpp
       ${PROJECT_SOURCE_DIR}/docs/examples/c/*.c)
  add_library(ckptdb_examples OBJECT ${examples})
  set_target_properties(ckptdb_examples PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(ckptdb_examples PRIVATE ckptdb::ckptdb)
  ckptdb_warnings(ckptdb_examples)
  add_test(NAME installed_package
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed_package.sh ${PROJECT_BINARY_DIR})
endif()
