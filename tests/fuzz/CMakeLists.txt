# libFuzzer programs, for the asan preset.
set(TKERN_FUZZ_SECONDS 0 CACHE STRING "How long each fuzzer runs; 0 for a fixed number of runs from a fixed seed")

target_compile_options(tkern_c PRIVATE -fsanitize=fuzzer-no-link)
target_compile_options(tkern_engine_core PRIVATE -fsanitize=fuzzer-no-link)
# Comparisons in the kernels' loops would only slow them down.
target_compile_options(tkern_precompiled PRIVATE
  -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls)

function(add_fuzzer name runs)
  cmake_parse_arguments(fuzzer "" "" "LIBRARIES;ARGUMENTS" ${ARGN})
  add_executable(fuzz_${name} ${name}.cc)
  target_compile_features(fuzz_${name} PRIVATE cxx_std_20)
  target_link_libraries(fuzz_${name} PRIVATE ${fuzzer_LIBRARIES} tkern_test_options)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})

  set(length -runs=${runs} -seed=1)
  if(TKERN_FUZZ_SECONDS)
    set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus/${name})
    set(length -max_total_time=${TKERN_FUZZ_SECONDS} ${corpus})
    file(MAKE_DIRECTORY ${corpus})
  endif()
  add_test(NAME Fuzz.${name} COMMAND fuzz_${name} ${length} -len_control=0 -timeout=30 -verbosity=0
    -print_funcs=0 ${fuzzer_ARGUMENTS})
  set_tests_properties(Fuzz.${name} PROPERTIES LABELS fuzz FAIL_REGULAR_EXPRESSION " 0 (accepted|refused)")
endfunction()

add_custom_target(fuzzers)

add_library(tkern_fuzz_call STATIC call.cc)
target_compile_features(tkern_fuzz_call PUBLIC cxx_std_20)
target_link_libraries(tkern_fuzz_call PUBLIC tkern::c PRIVATE tkern_test_options)

add_fuzzer(rows 30000 LIBRARIES tkern_fuzz_call ARGUMENTS -max_len=256)
add_fuzzer(recurrent 4000 LIBRARIES tkern_fuzz_call ARGUMENTS -max_len=256)
add_fuzzer(attention 3000 LIBRARIES tkern_fuzz_call ARGUMENTS -max_len=256)

file(GLOB seeds checkpoint_seeds/*)
list(JOIN seeds "," seeds)
add_fuzzer(checkpoint 2000 LIBRARIES tkern_engine_core ARGUMENTS -seed_inputs=${seeds})
