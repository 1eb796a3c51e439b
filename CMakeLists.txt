cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES C)

option(LOCKSTEP_TESTS "Build the unit tests and the test tools" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Module.cmake)

# Each folder is a library that can include only itself and what it names here.
lockstep_module(common/base PkgConfig::json-c PkgConfig::utf8proc Threads::Threads m)
lockstep_module(common/options common_base PkgConfig::yaml-0.1)
lockstep_module(common/metrics common_base)
lockstep_module(common/http common_options common_metrics PkgConfig::libcurl OpenSSL::Crypto h2o)
lockstep_module(common/suspicion common_base)
lockstep_module(common/wire common_http common_suspicion PkgConfig::libxxhash)
lockstep_embed(common_wire common/wire/openapi.yaml)
lockstep_module(common/kube common_http OpenSSL::Crypto)

lockstep_module(kernels common_base ${CMAKE_DL_LIBS})
include(cmake/Cuda.cmake)

lockstep_module(worker/text common_base PkgConfig::libpcre2-8 PkgConfig::libxxhash OpenSSL::Crypto)
lockstep_module(worker/model kernels PkgConfig::libcurl OpenSSL::Crypto PkgConfig::libxxhash
  PkgConfig::libpcre2-8)
lockstep_module(worker/rank worker_model)
lockstep_module(worker/group worker_rank common_suspicion)
lockstep_module(worker/nvml worker_group)
lockstep_module(worker/engine worker_group worker_text common_options)
lockstep_module(worker/generation worker_engine common_wire)
lockstep_module(worker/dialects worker_generation OpenSSL::Crypto)
lockstep_module(worker/server worker_dialects worker_nvml)

lockstep_module(router common_wire common_kube)
lockstep_embed(router router/status_page/page.html router/status_page/page.css
               router/status_page/page.js)
lockstep_module(operator common_kube PkgConfig::libxxhash)

lockstep_module(cli worker_server router operator)

add_executable(lockstep cli/main.c)
target_link_libraries(lockstep PRIVATE cli)
install(TARGETS lockstep)
install(FILES LICENSE TYPE DOC)

if(LOCKSTEP_TESTS)
  add_subdirectory(bench/speed)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/routing)
  add_subdirectory(tests/paths)
endif()
