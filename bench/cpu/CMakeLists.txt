tkern_require(benchmark)
tkern_require(Eigen3)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# The only code here that is compiled for this very CPU: it is what `linear` is compared with.
add_library(tkern_bench_eigen STATIC eigen_product.cc)
target_link_libraries(tkern_bench_eigen PRIVATE Eigen3::Eigen OpenMP::OpenMP_CXX)
if(NOT CMAKE_CROSSCOMPILING)
  target_compile_options(tkern_bench_eigen PRIVATE -march=native)
endif()

add_library(tkern_bench_ceilings STATIC ceilings.cc)
target_include_directories(tkern_bench_ceilings PRIVATE .)
target_link_libraries(tkern_bench_ceilings PRIVATE ${highway} OpenMP::OpenMP_CXX tkern_warnings)

add_executable(tkern_bench array.cc attention.cc cache.cc linear.cc main.cc measure.cc rows.cc)
set_target_properties(tkern_bench PROPERTIES UNITY_BUILD ON)
target_compile_options(tkern_bench PRIVATE -O2)
target_link_libraries(tkern_bench PRIVATE
  tkern::precompiled tkern_bench_ceilings tkern_bench_eigen tkern_warnings benchmark::benchmark OpenMP::OpenMP_CXX)

if(TKERN_BUILD_TESTS)
  add_test(NAME Benchmarks.SmallShapesRun COMMAND tkern_bench --benchmark_min_time=0.001
    "--benchmark_filter=^(decode/9/3x64/2048/[a-z0-9_]+/manual|rms_norm/f32/in_cache)")
endif()
