# Builds tkern's kernels into an unmodified llama.cpp, or any project that builds ggml:
#
#     cmake -B build -DCMAKE_PROJECT_INCLUDE=/path/to/tkern/integrations/llama.cpp/tkern.cmake
#
# CMake reads this after each project() command, when ggml's targets do not exist yet.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "tkern needs CMake 3.21 or later")
endif()

option(TKERN_INSTALL_DEPS "Install Highway into tkern's .deps if it is missing" ON)
add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/../.. ${CMAKE_BINARY_DIR}/tkern EXCLUDE_FROM_ALL)

function(tkern_refuse_ggml reason)
  message(FATAL_ERROR "tkern does not fit this version of ggml: ${reason}\n"
                      "docs/llama-cpp.md in tkern lists versions that fit. To build without tkern, pass -UCMAKE_PROJECT_INCLUDE.")
endfunction()

# Sets `result` to 1 if the file exists and has `word` in it, and else to 0.
function(tkern_file_mentions path word result)
  if(EXISTS ${path})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(STRINGS ${path} lines REGEX ${word})
  endif()
  if(lines)
    set(${result} 1 PARENT_SCOPE)
  else()
    set(${result} 0 PARENT_SCOPE)
  endif()
endfunction()

# The library tkern_ggml, for the ggml whose src folder is `sources`.
function(tkern_add_ggml_library sources)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(includes ${sources}/../include ${sources} ${sources}/ggml-cpu)
  tkern_file_mentions(${sources}/../include/ggml.h ggml_flash_attn_ext_rows kv_rows)
  tkern_file_mentions(${sources}/../include/ggml.h ggml_flash_attn_ext_set_n_kv_max key_bound)
  tkern_file_mentions(${sources}/../include/ggml.h GGML_OP_GATED_DELTA_NET delta_net)
  tkern_file_mentions(${sources}/ggml-cpu/ggml-cpu-impl.h use_ref reference)
  set(features -DTKERN_GGML_HAS_KV_ROWS=${kv_rows} -DTKERN_GGML_HAS_KEY_BOUND=${key_bound}
               -DTKERN_GGML_HAS_DELTA_NET=${delta_net} -DTKERN_GGML_HAS_REFERENCE=${reference})

  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  try_compile(TKERN_GGML_FITS ${CMAKE_BINARY_DIR}/tkern/fit SOURCES ${here}/hooks.cc CXX_STANDARD 17
    CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${includes};${here}/../../include"
    COMPILE_DEFINITIONS ${features} -DTKERN_PRECOMPILED OUTPUT_VARIABLE log)
  if(NOT TKERN_GGML_FITS)
    string(REGEX MATCH "error: [^\n]*" first_error "${log}")
    tkern_refuse_ggml("its private headers have changed (${first_error}).")
  endif()

  # A library of its own keeps ggml's -march flags away from the kernels, which choose a target at run time.
  add_library(tkern_ggml OBJECT ${here}/attention_node.cc ${here}/delta_node.cc ${here}/hooks.cc
                                ${here}/linear_node.cc)
  set_target_properties(tkern_ggml PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(tkern_ggml SYSTEM PRIVATE ${includes})
  target_compile_definitions(tkern_ggml PRIVATE ${features})
  target_compile_options(tkern_ggml PRIVATE ${TKERN_KERNEL_OPTIONS} -fno-fast-math)
  target_link_libraries(tkern_ggml PRIVATE tkern::tkern)
endfunction()

function(tkern_attach_to_ggml)
  if(NOT TARGET ggml-base)
    tkern_refuse_ggml("the project does not build ggml's library ggml-base.")
  endif()
  get_target_property(sources ggml-base SOURCE_DIR)
  get_directory_property(targets DIRECTORY ${sources} BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "^ggml-cpu") # one, or a variant for each kind of CPU
  list(FILTER targets EXCLUDE REGEX "-feats$")
  set(scheduler ${sources}/ggml-cpu/ggml-cpu.c)
  tkern_file_mentions(${scheduler} ggml_cpu_extra_compute_forward offers_nodes)
  tkern_file_mentions(${scheduler} ggml_cpu_extra_work_size asks_for_sizes)
  if(NOT (targets AND offers_nodes AND asks_for_sizes))
    tkern_refuse_ggml("it builds no CPU back end that offers its nodes to accelerators.")
  endif()

  tkern_add_ggml_library(${sources})
  set_property(SOURCE ${scheduler} DIRECTORY ${sources} APPEND PROPERTY COMPILE_DEFINITIONS
    ggml_cpu_extra_compute_forward=tkern_ggml_compute_forward ggml_cpu_extra_work_size=tkern_ggml_work_size)
  foreach(target IN LISTS targets)
    target_link_libraries(${target} PRIVATE tkern_ggml)
  endforeach()
  message(STATUS "tkern: serving nodes in ${targets}")
endfunction()

cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL tkern_attach_to_ggml)
