# tkern_require(NAME) finds a package. With TKERN_INSTALL_DEPS, one that is missing or too old is first
# installed under .deps: from conda-forge if micromamba or conda is on the path, else from its own release.

set(TKERN_DEPS_DIR ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Where missing dependencies are installed")

macro(tkern_declare name)
  cmake_parse_arguments(tkern_${name} "" "CONDA;URL;SHA256" "VERSIONS;OPTIONS" ${ARGN})
endmacro()

# VERSIONS has the oldest release that works of each major version. The conda packages are installed without
# conda's own C++ and OpenMP runtimes, which would shadow the compiler's; so the compiled ones are releases
# that link with GCC 12's.
tkern_declare(hwy VERSIONS 1.2 CONDA "libhwy=1.4"
  URL https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz
  SHA256 07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2
  OPTIONS -DHWY_ENABLE_CONTRIB=OFF -DHWY_ENABLE_EXAMPLES=OFF -DHWY_ENABLE_TESTS=OFF)
tkern_declare(Eigen3 VERSIONS 5 3.4 CONDA "eigen>=3.4,<6"
  URL https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
  SHA256 8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72
  OPTIONS -DEIGEN_BUILD_DOC=OFF)
tkern_declare(GTest VERSIONS 1.11 CONDA "gtest=1.14"
  URL https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
  SHA256 8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
tkern_declare(benchmark VERSIONS 1.7 CONDA "benchmark=1.8"
  URL https://github.com/google/benchmark/archive/refs/tags/v1.8.3.tar.gz
  SHA256 6bc180a57d23d4d9515519f92b0c83d61b05b5bab188961f36ac7b06b0d9e9ce
  OPTIONS -DBENCHMARK_ENABLE_TESTING=OFF -DBENCHMARK_ENABLE_WERROR=OFF)
tkern_declare(nlohmann_json VERSIONS 3.11 CONDA "nlohmann_json>=3.11,<4"
  URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
  OPTIONS -DJSON_BuildTests=OFF)
tkern_declare(CLI11 VERSIONS 2.3 CONDA "cli11>=2.3,<3"
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
  SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a
  OPTIONS -DCLI11_BUILD_TESTS=OFF -DCLI11_BUILD_EXAMPLES=OFF -DCLI11_BUILD_DOCS=OFF)
tkern_declare(ggml CONDA "llama.cpp=9222=cpu*")

function(tkern_run_step what)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE result OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "Could not ${what} (${result}):\n${log}")
  endif()
endfunction()

function(tkern_install_release name prefix)
  set(work ${prefix}-source)
  file(REMOVE_RECURSE ${work})
  file(DOWNLOAD ${tkern_${name}_URL} ${work}/archive STATUS status)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    message(FATAL_ERROR "Could not download ${tkern_${name}_URL}: ${status}")
  endif()
  file(SHA256 ${work}/archive hash)
  if(NOT hash STREQUAL tkern_${name}_SHA256)
    message(FATAL_ERROR "${tkern_${name}_URL} has SHA-256 ${hash}, not ${tkern_${name}_SHA256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${work}/archive DESTINATION ${work}/unpacked)
  file(GLOB source ${work}/unpacked/*)
  tkern_run_step("configure ${name}" ${CMAKE_COMMAND} -S ${source} -B ${work}/build -G ${CMAKE_GENERATOR}
    -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_TESTING=OFF
    -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_INSTALL_LIBDIR=lib ${tkern_${name}_OPTIONS})
  tkern_run_step("build ${name}" ${CMAKE_COMMAND} --build ${work}/build --target install --parallel)
  file(REMOVE_RECURSE ${work})
endfunction()

function(tkern_install_dependency name prefix)
  file(LOCK ${TKERN_DEPS_DIR} DIRECTORY GUARD FUNCTION)
  file(REMOVE_RECURSE ${prefix})
  find_program(conda NAMES micromamba conda NO_CACHE)
  if(conda)
    message(STATUS "Installing ${tkern_${name}_CONDA} from conda-forge into ${prefix}")
    tkern_run_step("install ${name}" ${conda} create --yes --no-deps --prefix ${prefix}
      --override-channels --channel conda-forge ${tkern_${name}_CONDA})
  elseif(tkern_${name}_URL)
    message(STATUS "Installing ${tkern_${name}_URL} into ${prefix}")
    tkern_install_release(${name} ${prefix})
  else()
    message(FATAL_ERROR "${name} was not found. Add its prefix to CMAKE_PREFIX_PATH, or put micromamba or conda on the path.")
  endif()
endfunction()

macro(tkern_find name)
  foreach(tkern_version IN LISTS tkern_${name}_VERSIONS)
    find_package(${name} ${tkern_version} CONFIG QUIET PATHS ${TKERN_DEPS_DIR}/${name})
    if(${name}_FOUND)
      break()
    endif()
  endforeach()
endmacro()

macro(tkern_require name)
  tkern_find(${name})
  if(NOT ${name}_FOUND AND TKERN_INSTALL_DEPS)
    tkern_install_dependency(${name} ${TKERN_DEPS_DIR}/${name})
    tkern_find(${name})
  endif()
  if(NOT ${name}_FOUND)
    list(GET tkern_${name}_VERSIONS -1 tkern_version)
    message(FATAL_ERROR "tkern needs ${name} ${tkern_version} or later. Add its prefix to CMAKE_PREFIX_PATH, "
                        "or pass -DTKERN_INSTALL_DEPS=ON to have it installed into ${TKERN_DEPS_DIR}.")
  endif()
endmacro()
