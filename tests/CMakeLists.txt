pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

lockstep_module(tests/support common_base PkgConfig::cmocka)

# Tests and tools mirror the source tree, and link the module whose folder they stand in.
function(module_of path result)
  string(REGEX MATCH "^((common|worker)/[a-z]+|[a-z]+)" folder ${path})
  string(REPLACE "/" "_" module ${folder})
  set(${result} ${module} PARENT_SCOPE)
endfunction()

# The world of the fleet's simulation. As objects, its files displace the modules' own of the clock,
# the network and the ranks.
file(GLOB fleet_sources CONFIGURE_DEPENDS unit/fleet/*.c)
list(FILTER fleet_sources EXCLUDE REGEX "/test_[^/]+$")
add_library(fleet OBJECT ${fleet_sources})
target_link_libraries(fleet PUBLIC router worker_server)

# unit/worker/engine/test_pages.c becomes the test worker_engine_test_pages.
add_custom_target(unit_tests)
file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit
     unit/test_*.c)
foreach(source ${unit_sources})
  string(REGEX REPLACE "\\.c$" "" name ${source})
  string(REPLACE "/" "_" name ${name})
  module_of(${source} module)
  add_executable(${name} unit/${source})
  target_link_libraries(${name} PRIVATE ${module} tests_support)
  add_dependencies(unit_tests ${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()

# tools/worker/text/tokenize.c becomes tests/tokenize, a program for the Python tests to drive.
add_custom_target(test_programs DEPENDS lockstep lockstep-faulty)
file(GLOB_RECURSE tool_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tools
     tools/*.c)
foreach(source ${tool_sources})
  get_filename_component(name ${source} NAME_WE)
  module_of(${source} module)
  add_executable(${name} tools/${source})
  target_link_libraries(${name} PRIVATE ${module})
  add_dependencies(test_programs ${name})
endforeach()

# The real program, with the wrappers of tests/faults linked in front of a few of its functions.
lockstep_module(tests/faults worker_engine worker_server)
add_executable(lockstep-faulty ${PROJECT_SOURCE_DIR}/cli/main.c)
target_link_libraries(lockstep-faulty PRIVATE
                      -Wl,--whole-archive tests_faults -Wl,--no-whole-archive cli)
target_link_options(lockstep-faulty PRIVATE
                    LINKER:--wrap=rank_run,--wrap=scheduler_plan,--wrap=kill
                    LINKER:--wrap=outlet_send,--wrap=outlet_close)

add_subdirectory(fuzz)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(cuda)
endif()
