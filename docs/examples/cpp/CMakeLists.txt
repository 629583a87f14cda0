cmake_minimum_required(VERSION 3.22)
project(ckptdb_example LANGUAGES CXX)

find_package(ckptdb REQUIRED)
add_executable(save_and_load save_and_load.cpp)
target_link_libraries(save_and_load PRIVATE ckptdb::ckptdb)
