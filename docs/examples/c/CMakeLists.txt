cmake_minimum_required(VERSION 3.22)
project(ckptdb_c_example LANGUAGES C)

find_package(ckptdb REQUIRED)
add_executable(write_and_read write_and_read.c)
target_link_libraries(write_and_read PRIVATE ckptdb::ckptdb)
