# The shared cases and the GPU's own. They reach the kernels through the precompiled library, so only that needs nvcc.
file(GLOB cuda_sources CONFIGURE_DEPENDS *.cc)
list(FILTER cuda_sources EXCLUDE REGEX "/routes\\.cc$")
add_executable(cuda_tests ${cuda_sources})
target_compile_options(cuda_tests PRIVATE -O0)
target_link_libraries(cuda_tests PRIVATE tkern_cases tkern_layer_cases tkern::cuda_precompiled CUDA::cublas tkern_warnings)

add_test(NAME cuda COMMAND cuda_tests --gtest_brief=1)
add_test(NAME cuda_portable_prefill COMMAND cuda_tests --gtest_brief=1 --gtest_filter=*Attention*:*Prefill*:*Onnx*)
set_tests_properties(cuda cuda_portable_prefill PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(cuda_portable_prefill PROPERTIES ENVIRONMENT TKERN_TEST_PORTABLE=1)

add_executable(cuda_route_tests routes.cc)
target_compile_options(cuda_route_tests PRIVATE -O0)
target_link_libraries(cuda_route_tests PRIVATE tkern_test_support GTest::gtest_main tkern_warnings)
add_test(NAME cuda_routes COMMAND cuda_route_tests --gtest_brief=1)
