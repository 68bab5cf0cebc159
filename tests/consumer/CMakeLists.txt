# The header-only path, as other projects take it.

set(environment
  CXX=${CMAKE_CXX_COMPILER} CMAKE=${CMAKE_COMMAND} TKERN_SOURCE=${PROJECT_SOURCE_DIR} TKERN_BUILD=${PROJECT_BINARY_DIR}
  HWY_DIR=${hwy_DIR} HWY_LIB=$<TARGET_FILE_DIR:${highway}>
  HWY_INCLUDE=$<TARGET_PROPERTY:${highway},INTERFACE_INCLUDE_DIRECTORIES>)

function(add_consumer_test name check)
  add_test(NAME Consumer.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${check} ${CMAKE_CURRENT_BINARY_DIR}/${check})
  set_tests_properties(Consumer.${name} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 LABELS consumer)
endfunction()

add_consumer_test(FirstProgramBuildsWithOneCompilerLine first_program)
add_consumer_test(SubdirectoryCoexistsWithTheHostsHighway subdirectory)
add_consumer_test(FetchContentBuildsFromGit fetched)
add_consumer_test(FastMathIsAClearCompileError fast_math)
add_consumer_test(MixedMarchFlagsRunOnAnOldCpu mixed_march)
# A sanitized library would need the same flags in its consumer.
if(TKERN_INSTALL AND TKERN_BUILD_PRECOMPILED AND TKERN_BUILD_C AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  add_consumer_test(InstalledPackageServesCMakeAndPkgConfig installed)
  add_consumer_test(KernelsHaveInternalLinkage shared_symbols)
endif()

add_executable(tkern_fast_math_host hard_cases/fast_math.cc)
target_link_libraries(tkern_fast_math_host PRIVATE tkern::precompiled tkern_warnings -ffast-math)
target_compile_options(tkern_fast_math_host PRIVATE -ffast-math)
add_test(NAME Consumer.FastMathHostGetsTheSameAnswersFromThePrecompiledKernels COMMAND tkern_fast_math_host)
