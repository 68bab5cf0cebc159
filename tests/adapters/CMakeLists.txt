tkern_require(Eigen3)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)

add_executable(tkern_adapter_tests eigen_views.cc executors.cc)
set_target_properties(tkern_adapter_tests PROPERTIES UNITY_BUILD ON)
target_link_libraries(tkern_adapter_tests PRIVATE
  tkern::precompiled tkern_warnings Eigen3::Eigen OpenMP::OpenMP_CXX Threads::Threads GTest::gtest_main)
target_compile_options(tkern_adapter_tests PRIVATE -O0)
add_test(NAME Adapters COMMAND tkern_adapter_tests)

# Passes if misuse.cc, with `macro` defined, is refused in words that match `message`.
function(add_compile_error_test name macro message)
  set(eigen "$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>")
  add_test(NAME ${name} COMMAND_EXPAND_LISTS COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -D${macro}
    -I${PROJECT_SOURCE_DIR}/include "-I$<JOIN:${eigen},;-I>" ${CMAKE_CURRENT_SOURCE_DIR}/misuse.cc)
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "error: static.assert[^\n]*${message}")
endfunction()

add_compile_error_test(EigenView.ColumnMajorAsRowMajorDoesNotCompile COLUMN_MAJOR "is column-major")
add_compile_error_test(EigenView.RowMajorAsColumnMajorDoesNotCompile ROW_MAJOR "is row-major")
add_compile_error_test(EigenView.ExpressionWithoutMemoryDoesNotCompile EXPRESSION "no memory to view")
