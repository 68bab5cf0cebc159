cmake_minimum_required(VERSION 3.21)
project(installed_consumer LANGUAGES C CXX)

find_package(tkern 0.1 REQUIRED)

add_executable(header_only ${TKERN_SOURCE}/examples/quick.cpp)
target_link_libraries(header_only PRIVATE tkern::tkern)
target_compile_definitions(header_only PRIVATE TKERN_STATIC_DISPATCH)

add_executable(precompiled ${TKERN_SOURCE}/examples/quick.cpp)
target_link_libraries(precompiled PRIVATE tkern::precompiled)

add_executable(c_example ${TKERN_SOURCE}/bindings/c/example/decode.c)
target_link_libraries(c_example PRIVATE tkern::c)
