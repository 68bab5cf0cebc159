# The CUDA kernels, compiled once. Its users include the same headers, with any C++ compiler.
file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_library(tkern_cuda_precompiled STATIC ${sources})
add_library(tkern::cuda_precompiled ALIAS tkern_cuda_precompiled)
set_target_properties(tkern_cuda_precompiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(tkern_cuda_precompiled PUBLIC TKERN_CUDA_PRECOMPILED)
target_link_libraries(tkern_cuda_precompiled PUBLIC tkern::headers CUDA::cudart_static)
