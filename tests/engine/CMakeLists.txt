# For test_decoder_layer.py, which finds it beside the engine.
add_executable(tkern_run_layer run_layer.cc)
target_compile_options(tkern_run_layer PRIVATE -O0)
target_link_libraries(tkern_run_layer PRIVATE tkern_engine_core tkern_warnings)
