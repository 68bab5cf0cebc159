# Sets TKERN_GGML_INCLUDE, TKERN_GGML_BASE and TKERN_GGML_CPU, for the example and the test that use ggml.
include_guard(GLOBAL)

option(TKERN_REQUIRE_GGML "Install ggml from conda-forge if it is not found, instead of leaving its example and test out" OFF)

# Not find_package, which would link every GPU back end that this ggml was built with.
macro(find_ggml)
  find_path(TKERN_GGML_INCLUDE ggml-cpu.h PATHS ${TKERN_DEPS_DIR}/ggml/include)
  find_library(TKERN_GGML_BASE ggml-base HINTS ${TKERN_GGML_INCLUDE}/../lib)
  find_library(TKERN_GGML_CPU ggml-cpu HINTS ${TKERN_GGML_INCLUDE}/../lib)
endmacro()

find_ggml()
if(TKERN_REQUIRE_GGML AND NOT TKERN_GGML_CPU)
  unset(TKERN_REQUIRE_GGML CACHE) # A failure must not stop later configurations.
  tkern_install_dependency(ggml ${TKERN_DEPS_DIR}/ggml)
  find_ggml()
endif()
