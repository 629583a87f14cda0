find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python 3.10 or later, with its headers, is missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is missing. Install it with:\n"
                      "  ${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# The stable ABI is used only for a wheel that asks for it, as tools/gpu/bundle does.
nanobind_add_module(_core NB_SUPPRESS_WARNINGS STABLE_ABI ${sources})
target_link_libraries(_core PRIVATE ckptdb_commands)
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_definitions(_core PRIVATE CKPTDB_VERSION="${PROJECT_VERSION}")
ckptdb_warnings(_core)
install(TARGETS _core DESTINATION ckptdb COMPONENT python)
