set(public_headers
  ${PROJECT_SOURCE_DIR}/engine/core/include
  ${CMAKE_CURRENT_SOURCE_DIR}/cpp/include
  ${CMAKE_CURRENT_SOURCE_DIR}/formats/include
  ${CMAKE_CURRENT_SOURCE_DIR}/c/include)

file(GLOB cpp_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_library(ckptdb_cpp OBJECT ${cpp_sources})
target_include_directories(ckptdb_cpp PRIVATE cpp/include)
target_link_libraries(ckptdb_cpp PRIVATE ckptdb_engine)
ckptdb_warnings(ckptdb_cpp)

# The engine's headers are not on this target's path: converters use the public API alone.
add_library(ckptdb_formats OBJECT)
target_include_directories(ckptdb_formats PRIVATE formats ${public_headers})
target_link_libraries(ckptdb_formats PRIVATE fmt::fmt)
if(CKPTDB_CONVERTERS)
  file(GLOB format_sources CONFIGURE_DEPENDS formats/*.cpp formats/*/*.cpp)
  list(FILTER format_sources EXCLUDE REGEX /no_converters.cpp$)
  target_link_libraries(ckptdb_formats PRIVATE nlohmann_json::nlohmann_json system::flatbuffers
                        system::snappy system::isal system::zstd)
else()
  # The C API saves one snapshot from another with the common code, which needs only fmt.
  file(GLOB format_sources CONFIGURE_DEPENDS formats/no_converters.cpp formats/common/*.cpp)
endif()
target_sources(ckptdb_formats PRIVATE ${format_sources})
if(CKPTDB_SANITIZE AND NOT CKPTDB_SANITIZE MATCHES fuzzer)
  target_compile_options(ckptdb_formats PRIVATE -O0)  # Their tests take less time than optimising.
endif()
ckptdb_warnings(ckptdb_formats)

file(GLOB c_sources CONFIGURE_DEPENDS c/*.cpp)
add_library(ckptdb_c OBJECT ${c_sources})
target_include_directories(ckptdb_c PRIVATE formats ${public_headers})
ckptdb_warnings(ckptdb_c)

function(ckptdb_library name kind)
  add_library(${name} ${kind})
  target_link_libraries(${name} PRIVATE ckptdb_engine ckptdb_cpp ckptdb_formats)
  target_include_directories(${name} INTERFACE
    "$<BUILD_INTERFACE:${public_headers}>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${name} INTERFACE cxx_std_20)
endfunction()

# The command and the extension carry their own copy, so each works wherever it is put.
ckptdb_library(ckptdb_static STATIC)

ckptdb_library(ckptdb SHARED)
target_link_libraries(ckptdb PRIVATE ckptdb_c)
add_library(ckptdb::ckptdb ALIAS ckptdb)
target_link_options(ckptdb PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Option structs may grow, so each minor version has a soname of its own.
set_target_properties(ckptdb PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ckptdb)
write_basic_package_version_file(ckptdb-config-version.cmake COMPATIBILITY AnyNewerVersion)
list(TRANSFORM public_headers APPEND /ckptdb OUTPUT_VARIABLE header_folders)
install(TARGETS ckptdb EXPORT ckptdb COMPONENT cpp)
install(DIRECTORY ${header_folders} TYPE INCLUDE COMPONENT cpp PATTERN internal EXCLUDE)
install(EXPORT ckptdb NAMESPACE ckptdb:: FILE ckptdb-config.cmake DESTINATION ${package_folder}
        COMPONENT cpp)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ckptdb-config-version.cmake DESTINATION ${package_folder}
        COMPONENT cpp)

if(CKPTDB_OBJC)
  add_subdirectory(objc)
endif()
