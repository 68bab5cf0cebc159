cmake_minimum_required(VERSION 3.21)
project(fetched_consumer LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(tkern GIT_REPOSITORY file://${TKERN_SOURCE} GIT_TAG ${TKERN_COMMIT})
FetchContent_MakeAvailable(tkern)

add_executable(quick ${tkern_SOURCE_DIR}/examples/quick.cpp)
target_link_libraries(quick PRIVATE tkern::tkern)
target_compile_definitions(quick PRIVATE TKERN_NO_AVX512)
