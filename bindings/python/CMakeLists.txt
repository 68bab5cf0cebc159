# Built by pip, through the pyproject.toml at the root.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

nanobind_add_module(tkern_python NOMINSIZE NB_SUPPRESS_WARNINGS
  src/arrays.cc src/attention_kernels.cc src/call.cc src/lists.cc src/module.cc
  src/page_kernels.cc src/recurrent_kernels.cc src/rope_kernels.cc src/row_kernels.cc)
target_link_libraries(tkern_python PRIVATE tkern::precompiled tkern_warnings OpenMP::OpenMP_CXX)
target_compile_options(tkern_python PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O2>)
set_target_properties(tkern_python PROPERTIES OUTPUT_NAME _core UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(APPLE)
  set_target_properties(tkern_python PROPERTIES INSTALL_RPATH @loader_path)
else()
  set_target_properties(tkern_python PROPERTIES INSTALL_RPATH $ORIGIN)
  target_link_options(tkern_python PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS tkern_python LIBRARY DESTINATION tkern COMPONENT python)

# A wheel cannot hold links, so a shared libhwy goes in as one file under the name that the loader asks for.
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL "SHARED_LIBRARY")
  get_target_property(highway_file hwy::hwy LOCATION)
  file(REAL_PATH ${highway_file} highway_file)
  install(FILES ${highway_file} DESTINATION tkern RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy> COMPONENT python)
endif()

if(TKERN_HAS_CUDA)
  target_sources(tkern_python PRIVATE src/cuda_device.cc)
  target_compile_definitions(tkern_python PRIVATE TKERN_PYTHON_CUDA)
  target_link_libraries(tkern_python PRIVATE tkern::cuda_precompiled)
endif()
