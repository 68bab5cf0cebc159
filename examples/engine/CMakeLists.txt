tkern_require(nlohmann_json)
tkern_require(CLI11)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Everything but the command line, so that tests and fuzzers can link it too.
add_library(tkern_engine_core STATIC
  cache.cc checkpoint.cc config.cc cpu_device.cc generate.cc model.cc weights.cc)
target_compile_features(tkern_engine_core PUBLIC cxx_std_20)
target_include_directories(tkern_engine_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tkern_engine_core
  PUBLIC tkern::precompiled nlohmann_json::nlohmann_json
  PRIVATE OpenMP::OpenMP_CXX tkern_warnings)

add_executable(tkern_engine main.cc)
target_link_libraries(tkern_engine PRIVATE tkern_engine_core CLI11::CLI11 tkern_warnings)

# These only parse, once. Optimizing the JSON and command line libraries would triple the build time.
set_source_files_properties(checkpoint.cc config.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)

if(TKERN_HAS_CUDA)
  target_sources(tkern_engine_core PRIVATE cuda_device.cc)
  target_compile_definitions(tkern_engine_core PUBLIC TKERN_ENGINE_CUDA)
  target_link_libraries(tkern_engine_core PRIVATE tkern::cuda_precompiled CUDA::cublas)
endif()
