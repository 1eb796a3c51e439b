# What can be checked of the CUDA back end without a GPU, and the programs for a machine with one.

set(here ${CMAKE_CURRENT_SOURCE_DIR})
find_program(LOCKSTEP_PYTEST pytest HINTS $ENV{XDG_CACHE_HOME}/lockstep/venv/bin
             $ENV{HOME}/.cache/lockstep/venv/bin)

function(add_emulated_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS cuda-emulated TIMEOUT 900)
endfunction()

# Compiles a target's sources as C++ behind the emulator's header, whatever their names end in.
function(compile_for_emulator target)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(REMOVE_ITEM options -Wstrict-prototypes -Wmissing-prototypes)
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}" CXX_STANDARD 17
                                             POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
                              "-include;${here}/emulator/device.h")
endfunction()

set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -g1")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CUDA_RUNTIME_LIBRARY None)

add_library(cuda_test_headers INTERFACE)
target_include_directories(cuda_test_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_test_headers INTERFACE cuda_headers)

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cc)
list(FILTER emulator_sources EXCLUDE REGEX "/test_[^/]+$")
add_library(cuda_emulated_kernels STATIC ${cuda_device_sources} ${emulator_sources})
target_link_libraries(cuda_emulated_kernels PUBLIC cuda_test_headers)
compile_for_emulator(cuda_emulated_kernels ${cuda_device_sources})

file(GLOB standin_sources CONFIGURE_DEPENDS standins/*.c)
add_library(cuda_standins OBJECT ${standin_sources})
target_link_libraries(cuda_standins PUBLIC cuda_emulated_kernels)
set_target_properties(cuda_standins PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Name it in LOCKSTEP_CUDA_MODULE. See standins/standin.h for the machines that it can play.
lockstep_cuda_module(lockstep-cuda-emulated cuda_standins)

# host/test_x.c becomes the test cuda_host_test_x, of the host code on the stand-ins.
file(GLOB host_tests CONFIGURE_DEPENDS host/test_*.c)
foreach(source ${host_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(cuda_host_${name} ${source})
  target_link_libraries(cuda_host_${name} PRIVATE cuda_host cuda_standins tests_support)
  add_emulated_test(cuda_host_${name} cuda_host_${name})
endforeach()

# kernels/test_x.c becomes cuda_kernels_test_x, which is a test in each order of threads, and
# gpu_test_x, the same program for a real GPU. The target gpu_kernel_tests builds those.
add_custom_target(gpu_kernel_tests)
file(GLOB kernel_tests CONFIGURE_DEPENDS kernels/test_*.c)
foreach(source ${kernel_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(cuda_kernels_${name} ${source} kernels/rig.c kernels/direct_runtime.c)
  target_link_libraries(cuda_kernels_${name} PRIVATE cuda_emulated_kernels tests_support)
  foreach(order forward reverse)
    add_emulated_test(cuda_kernels_${name}_${order} ${CMAKE_COMMAND} -E env
                      LOCKSTEP_EMULATOR_ORDER=${order} $<TARGET_FILE:cuda_kernels_${name}>)
  endforeach()

  add_executable(gpu_${name} EXCLUDE_FROM_ALL ${source} kernels/rig.c)
  target_link_libraries(gpu_${name} PRIVATE cuda_kernels cuda_test_headers tests_support)
  set_target_properties(gpu_${name} PROPERTIES LINKER_LANGUAGE CXX)
  add_dependencies(gpu_kernel_tests gpu_${name})
endforeach()

add_executable(cuda_test_emulator emulator/test_emulator.cc kernels/direct_runtime.c)
target_link_libraries(cuda_test_emulator PRIVATE cuda_emulated_kernels tests_support)
compile_for_emulator(cuda_test_emulator emulator/test_emulator.cc)
add_emulated_test(cuda_test_emulator cuda_test_emulator)

# The whole program on the emulated module.
if(LOCKSTEP_PYTEST)
  file(GLOB program_tests CONFIGURE_DEPENDS ../e2e/test_cuda_*.py ../e2e/test_doctor.py
       ../e2e/test_gpu_run.py)
  if(NOT TARGET lockstep-cuda)
    list(FILTER program_tests EXCLUDE REGEX "test_cuda_module")
  endif()
  foreach(source ${program_tests})
    get_filename_component(name ${source} NAME_WE)
    add_emulated_test(${name} ${CMAKE_COMMAND} -E env LOCKSTEP_BUILD=${PROJECT_BINARY_DIR}
                      ${LOCKSTEP_PYTEST} -q ${source})
    set_property(TEST ${name} APPEND PROPERTY LABELS pytest)
  endforeach()
endif()

if(TARGET lockstep-cuda)
  set_property(TARGET cuda_kernels PROPERTY CUDA_COMPILER_LAUNCHER ${here}/keep-ptxas-report
                                            ${CMAKE_CUDA_COMPILER_LAUNCHER})
  add_test(NAME cuda_no_spills COMMAND ${here}/check-spills $<TARGET_OBJECTS:cuda_kernels>
           COMMAND_EXPAND_LISTS)
  add_test(NAME cuda_12_build COMMAND ${here}/build-with-cuda-12 ${CMAKE_CURRENT_BINARY_DIR}/cuda-12)
  set_tests_properties(cuda_12_build PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600)
  set_tests_properties(cuda_no_spills cuda_12_build PROPERTIES LABELS cuda-build)
endif()

# Put tests/nvml/new or tests/nvml/old of the build folder in LD_LIBRARY_PATH.
foreach(age new old)
  add_library(nvml_standin_${age} MODULE ../nvml/standin.c)
  set_target_properties(nvml_standin_${age} PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/nvml/${age})
  add_dependencies(lockstep-cuda-emulated nvml_standin_${age})
endforeach()
target_compile_definitions(nvml_standin_old PRIVATE OLD)
