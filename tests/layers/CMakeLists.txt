# Like tkern_cases: an executable adds the definitions of backend_layers.h and a main function.
add_library(tkern_layer_cases OBJECT cases.cc delta_net.cc problem.cc reference.cc)
target_compile_options(tkern_layer_cases PRIVATE -O0)
set_source_files_properties(reference.cc PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(tkern_layer_cases PUBLIC tkern_test_support PRIVATE tkern_warnings)

if(TKERN_CPU)
  target_sources(cpu_tests PRIVATE cpu_backend.cc)
  target_link_libraries(cpu_tests PRIVATE tkern_layer_cases)
endif()
