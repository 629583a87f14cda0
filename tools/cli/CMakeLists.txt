file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(ckptdb_cli ${sources})
set_target_properties(ckptdb_cli PROPERTIES OUTPUT_NAME ckptdb)
target_include_directories(ckptdb_cli PRIVATE .)
target_compile_definitions(ckptdb_cli PRIVATE CKPTDB_VERSION="${PROJECT_VERSION}")
target_link_libraries(ckptdb_cli PRIVATE ckptdb_static CLI11::CLI11 fmt::fmt
                      nlohmann_json::nlohmann_json)
ckptdb_warnings(ckptdb_cli)

if(SKBUILD)
  install(TARGETS ckptdb_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  install(TARGETS ckptdb_cli COMPONENT cpp)
endif()
