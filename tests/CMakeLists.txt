# One case list for every back end: tkern_cases holds the cases, references and support, and an executable adds
# the definitions of support/backend*.h and a main function.
tkern_require(nlohmann_json)
find_package(Threads REQUIRED)

set(TKERN_ONNX_CASES "" CACHE STRING "Folders of ONNX operator cases, separated by colons; the environment variable of this name overrides it")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc reference/*.cc)
add_library(tkern_test_support STATIC ${support_sources})
target_include_directories(tkern_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(tkern_test_support PRIVATE -O2)
target_link_libraries(tkern_test_support
  PUBLIC tkern::headers GTest::gtest Threads::Threads
  PRIVATE tkern_warnings nlohmann_json::nlohmann_json)
set_source_files_properties(support/onnx.cc PROPERTIES
  COMPILE_DEFINITIONS TKERN_ONNX_CASES="${TKERN_ONNX_CASES}" COMPILE_OPTIONS -O0)

# Cases only make calls; the loops are in the support library. Optimizing them would triple their compile time.
file(GLOB case_sources CONFIGURE_DEPENDS cases/*.cc)
add_library(tkern_cases OBJECT ${case_sources})
target_compile_options(tkern_cases PRIVATE -O0)
target_link_libraries(tkern_cases PUBLIC tkern_test_support PRIVATE tkern_warnings)

add_test(NAME Headers.IncludesPointOneWay
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/include_direction.cmake)

if(TKERN_CPU)
  add_subdirectory(cpu)
  add_subdirectory(ggml)
  add_subdirectory(adapters)
  add_subdirectory(consumer)
  add_subdirectory(docs)
  add_subdirectory(engine)
  add_subdirectory(released)
endif()
add_subdirectory(layers)
if(TKERN_HAS_CUDA)
  add_subdirectory(cuda)
endif()
