include(${PROJECT_SOURCE_DIR}/cmake/Ggml.cmake)
if(NOT (TKERN_GGML_INCLUDE AND TKERN_GGML_BASE AND TKERN_GGML_CPU))
  message(STATUS "ggml was not found, so its example is left out")
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
set(integration ${PROJECT_SOURCE_DIR}/integrations/llama.cpp)
add_executable(tkern_ggml attention_op.cc main.cc ${integration}/attention_node.cc)
set_target_properties(tkern_ggml PROPERTIES UNITY_BUILD ON)
target_include_directories(tkern_ggml PRIVATE ${integration})
target_include_directories(tkern_ggml SYSTEM PRIVATE ${TKERN_GGML_INCLUDE})
target_link_libraries(tkern_ggml PRIVATE
  tkern::precompiled tkern_warnings ${TKERN_GGML_CPU} ${TKERN_GGML_BASE} OpenMP::OpenMP_CXX)

if(TKERN_BUILD_TESTS)
  add_test(NAME Ggml.CustomOpAgreesWithFlashAttnExt COMMAND tkern_ggml)
endif()
