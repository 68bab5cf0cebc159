# The main function that repeats a program's tests on each SIMD target, and the threads and scratch they get.
add_library(tkern_cpu_test_main STATIC main.cc host.cc)
target_compile_options(tkern_cpu_test_main PRIVATE -O0)
target_link_libraries(tkern_cpu_test_main PUBLIC tkern_test_support tkern::precompiled PRIVATE tkern_warnings)

file(GLOB cpu_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM cpu_sources main.cc host.cc)
add_executable(cpu_tests ${cpu_sources})
target_compile_options(cpu_tests PRIVATE -O0)
target_link_libraries(cpu_tests PRIVATE tkern_cases tkern_cpu_test_main tkern_warnings)
add_test(NAME Cpu.CasesOnEverySimdTarget COMMAND cpu_tests --gtest_brief=1)
