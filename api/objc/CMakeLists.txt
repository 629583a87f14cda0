find_program(GNUSTEP_CONFIG gnustep-config)
if(NOT GNUSTEP_CONFIG)
  message(FATAL_ERROR "GNUstep is missing. On Debian or Ubuntu:\n"
                      "  sudo apt-get install gobjc libgnustep-base-dev")
endif()
execute_process(COMMAND ${GNUSTEP_CONFIG} --variable=GNUSTEP_SYSTEM_HEADERS
                OUTPUT_VARIABLE gnustep_headers OUTPUT_STRIP_TRAILING_WHITESPACE)

add_library(ckptdb_objc SHARED CKPTCheckpoint.m)
add_library(ckptdb::objc ALIAS ckptdb_objc)
# CMake knows no soname or run path for Objective-C on Linux, so it links this as C++.
set_target_properties(ckptdb_objc PROPERTIES LINKER_LANGUAGE CXX EXPORT_NAME objc INSTALL_RPATH $ORIGIN
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(ckptdb_objc PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(ckptdb_objc SYSTEM PUBLIC ${gnustep_headers})
target_compile_options(ckptdb_objc PUBLIC
  "$<$<COMPILE_LANGUAGE:OBJC>:-std=gnu11;-fobjc-exceptions;-fconstant-string-class=NSConstantString>")
target_link_libraries(ckptdb_objc PUBLIC ckptdb gnustep-base objc)
ckptdb_warnings(ckptdb_objc)

install(TARGETS ckptdb_objc EXPORT ckptdb COMPONENT cpp)
install(DIRECTORY include/ckptdb TYPE INCLUDE COMPONENT cpp)
