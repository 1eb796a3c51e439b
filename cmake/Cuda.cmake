# The CUDA back end: lockstep-cuda.so, which ranks load at run time. The program links no CUDA.
#
# Sets LOCKSTEP_HAS_CUDA if the toolkit, cuBLAS and NCCL were all found.

set(LOCKSTEP_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if it can be")
set_property(CACHE LOCKSTEP_CUDA PROPERTY STRINGS AUTO ON OFF)

set(module_folder ${CMAKE_INSTALL_LIBDIR}/lockstep)
file(RELATIVE_PATH module_folder_from_program ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR}/lockstep)
set_property(SOURCE kernels/gpu.c PROPERTY COMPILE_DEFINITIONS
             LOCKSTEP_MODULE_FOLDER="${module_folder_from_program}")

# The module if it can be built, and otherwise nothing.
add_custom_target(modules)

if(NOT LOCKSTEP_CUDA)
  return()
endif()

macro(do_without_cuda reason)
  if(NOT LOCKSTEP_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "The CUDA back end cannot be built: ${reason}")
  endif()
  message(STATUS "Building without the CUDA back end: ${reason}")
  return()
endmacro()

# The default architectures depend on nvcc's version. Finding that out needs one to try nvcc with.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  set(default_architectures TRUE)
  set(CMAKE_CUDA_ARCHITECTURES 80)
endif()

# The toolkit's installers do not put nvcc on PATH.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(nvcc nvcc HINTS ${CUDAToolkit_ROOT}/bin PATHS /usr/local/cuda/bin NO_CACHE)
  if(NOT nvcc)
    do_without_cuda("nvcc was not found; set CMAKE_CUDA_COMPILER")
  endif()
  set(ENV{CUDACXX} ${nvcc})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE) # so that the next run looks again
  do_without_cuda("$ENV{CUDACXX} does not work; it needs a version of g++ that it supports")
endif()
enable_language(CXX CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  do_without_cuda("it needs CUDA 12 or later, and nvcc is ${CMAKE_CUDA_COMPILER_VERSION}")
endif()

# Machine code for Ampere, Ada, Hopper and, from CUDA 12.8 on, Blackwell; and PTX for the rest.
if(default_architectures)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()

find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cublas OR NOT TARGET CUDA::cudart_static)
  do_without_cuda("cuBLAS or the static runtime was not found in the CUDA Toolkit")
endif()
set(nccl_hints ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY nccl HINTS ${nccl_hints} PATH_SUFFIXES lib lib64)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  do_without_cuda("NCCL was not found; install it (libnccl-dev), or set NCCL_ROOT")
endif()
set(LOCKSTEP_HAS_CUDA TRUE)

# The module takes what it needs from these two.
set_target_properties(common_base kernels PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                     C_VISIBILITY_PRESET hidden)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                                                         ${NCCL_INCLUDE_DIR})
target_link_libraries(cuda_headers INTERFACE kernels)

file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.c)
add_library(cuda_host OBJECT ${cuda_host_sources})
target_link_libraries(cuda_host PUBLIC cuda_headers)
set_target_properties(cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

set(CMAKE_CUDA_FLAGS_RELWITHDEBINFO "-O2 -lineinfo")
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
file(GLOB cuda_device_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/device/*.cu)
add_library(cuda_kernels STATIC EXCLUDE_FROM_ALL ${cuda_device_sources})
target_link_libraries(cuda_kernels PUBLIC cuda_headers CUDA::cudart_static)
# These options replace the project's, which are for a C compiler.
set_target_properties(
  cuda_kernels
  PROPERTIES COMPILE_OPTIONS "-Xcompiler=-Wall,-Wextra;$<$<BOOL:${LOCKSTEP_WERROR}>:-Werror=all-warnings>"
             CUDA_STANDARD 17
             CUDA_RUNTIME_LIBRARY None
             POSITION_INDEPENDENT_CODE ON)

# lockstep_cuda_module(<name> <library>...)
#
# Makes <name>.so of the host code, with libraries that provide the kernels, CUDA, cuBLAS and NCCL.
function(lockstep_cuda_module name)
  set(exports ${PROJECT_SOURCE_DIR}/kernels/cuda/exports.map)
  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE cuda_host ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--as-needed,-z,defs)
  set_target_properties(${name} PROPERTIES PREFIX "" LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
                                           CUDA_RUNTIME_LIBRARY None)
endfunction()

# Sanitizers cannot follow code onto a GPU. Their builds are for the emulated module in tests/cuda.
if(NOT LOCKSTEP_SANITIZE)
  lockstep_cuda_module(lockstep-cuda cuda_kernels CUDA::cublas ${NCCL_LIBRARY})
  # CMake would pad a build's own path with empty entries, which search the working directory.
  set_target_properties(lockstep-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                                                 BUILD_WITH_INSTALL_RPATH ON)
  add_dependencies(modules lockstep-cuda)
  install(TARGETS lockstep-cuda DESTINATION ${module_folder})
endif()
