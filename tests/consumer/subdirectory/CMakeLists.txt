cmake_minimum_required(VERSION 3.21)
project(subdirectory_consumer LANGUAGES CXX)

function(describe_settings result)
  get_directory_property(options COMPILE_OPTIONS)
  get_directory_property(definitions COMPILE_DEFINITIONS)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  set(${result} "${CMAKE_BUILD_TYPE}|${CMAKE_CXX_FLAGS}|${CMAKE_CXX_STANDARD}|${CMAKE_CXX_COMPILER_LAUNCHER}"
                "${options}|${definitions}|${languages}" PARENT_SCOPE)
endfunction()

describe_settings(before)
add_subdirectory(${TKERN_SOURCE} tkern)
describe_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "tkern changed the host's settings from ${before} to ${after}")
endif()

add_executable(host main.cc tkern_first.cc highway_first.cc)
target_include_directories(host PRIVATE .)
target_link_libraries(host PRIVATE tkern::tkern)
target_compile_options(host PRIVATE -Wall -Wextra -Wconversion -Werror -fno-exceptions -fno-rtti)
# The host's own choice of targets, which leaves tkern's alone.
target_compile_definitions(host PRIVATE "HWY_DISABLED_TARGETS=((HWY_AVX3-1)|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE)")
