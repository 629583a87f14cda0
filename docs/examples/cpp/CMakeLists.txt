cmake_minimum_required(VERSION 3.22)
project(ckptdb_example LANGUAGES CXX)

find_package(ckptdb REQUIRED)
foreach(example save_and_load update_in_place)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE ckptdb::ckptdb)
endforeach()
