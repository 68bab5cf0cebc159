find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(tkern_demo kernels.cc layer.cc main.cc reference.cc)
set_target_properties(tkern_demo PROPERTIES UNITY_BUILD ON)
target_compile_options(tkern_demo PRIVATE -O2)
target_link_libraries(tkern_demo PRIVATE tkern::precompiled tkern_warnings OpenMP::OpenMP_CXX)

if(TKERN_BUILD_TESTS)
  add_test(NAME Demo.EveryResultIsNearItsReference COMMAND tkern_demo)
endif()
