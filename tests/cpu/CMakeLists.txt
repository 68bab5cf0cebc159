# The main function that repeats a program's tests on each SIMD target, and the threads and scratch they get.
add_library(tkern_cpu_test_main STATIC main.cc host.cc)
target_compile_options(tkern_cpu_test_main PRIVATE -O0)
target_link_libraries(tkern_cpu_test_main PUBLIC tkern_test_support tkern::precompiled PRIVATE tkern_warnings)

file(GLOB cpu_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM cpu_sources main.cc host.cc)
add_executable(cpu_tests ${cpu_sources})
target_compile_options(cpu_tests PRIVATE -O0)
target_link_libraries(cpu_tests PRIVATE tkern_cases tkern_cpu_test_main tkern_warnings)
foreach(shard 0 1 2 3) # so that they run side by side
  add_test(NAME Cpu.CasesOnEverySimdTarget.${shard} COMMAND cpu_tests --gtest_brief=1)
  set_tests_properties(Cpu.CasesOnEverySimdTarget.${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()

# What CUDA does with key_indices before it attends is plain C++, so its cases run here too.
add_executable(cuda_round_tests cuda_rounds/backend.cc ../cases/attention_key_indices.cc)
target_compile_options(cuda_round_tests PRIVATE -O0)
target_link_libraries(cuda_round_tests PRIVATE tkern_test_support tkern::precompiled GTest::gtest_main tkern_warnings)
add_test(NAME Cpu.CudaRoundsOfKeyIndices COMMAND cuda_round_tests --gtest_brief=1)

# Passes if that mistake of misuse/views.cc gives a static_assert that starts with `message`, and no other error.
function(add_view_error_test name mistake message)
  add_test(NAME Views.${name}IsOneError COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -DMISTAKE=${mistake}
    -DTKERN_PRECOMPILED -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/misuse/views.cc)
  set_tests_properties(Views.${name}IsOneError PROPERTIES
    PASS_REGULAR_EXPRESSION "error: static.assert[^\n]*${message}" FAIL_REGULAR_EXPRESSION "error: .*error: ")
endfunction()

add_view_error_test(Double 1 "x: must be a view of float, f16 or bf16")
add_view_error_test(MixedTypes 2 "y: must be a writable view with the element type and rank of x")
add_view_error_test(ConstOutput 3 "y: must be a writable view")
add_view_error_test(WrongRank 4 "q: must be a view of float, f16 or bf16, of rank 4")
add_view_error_test(FloatPositions 5 "positions: must be a view of int32_t or int64_t")
add_view_error_test(BarePointer 6 "weight: must be a view")
