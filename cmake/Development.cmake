# Settings for tkern's own programs. None of them reaches a project that includes tkern.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_CXX_STANDARD 17 CACHE STRING "The C++ standard")
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

  # With ccache the tests and the Python package share one compilation of the kernels.
  find_program(TKERN_CCACHE ccache)
  if(TKERN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${TKERN_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${TKERN_CCACHE})
  endif()
endif()

add_library(tkern_warnings INTERFACE)
target_compile_options(tkern_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wconversion>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
if(TKERN_WERROR)
  target_compile_options(tkern_warnings INTERFACE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
endif()

# Tests spend their time in the kernels, so their own code is built for a short compile.
add_library(tkern_test_options INTERFACE)
target_link_libraries(tkern_test_options INTERFACE tkern_warnings)
target_compile_options(tkern_test_options INTERFACE "$<$<COMPILE_LANGUAGE:C,CXX>:-O1>")

set(TKERN_HAS_CUDA OFF)
if(TKERN_CUDA AND (TKERN_BUILD_TESTS OR TKERN_BUILD_EXAMPLES OR TKERN_BUILD_PYTHON OR TKERN_BUILD_C))
  include(CheckLanguage)
  check_language(CUDA)
  set(nvcc_version "")
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
  endif()
  if(NOT nvcc_version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    message(STATUS "nvcc 12 or later was not found, so the CUDA parts are left out")
  else()
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES "80;90a-real" CACHE STRING "The GPUs to compile for")
    endif()
    enable_language(CUDA)
    find_package(CUDAToolkit REQUIRED)
    set(CMAKE_CUDA_STANDARD 17)
    set(TKERN_HAS_CUDA ON)
  endif()
endif()
