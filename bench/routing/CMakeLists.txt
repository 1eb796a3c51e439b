# The programs that bench/router drives. NAME_main.c becomes bench/routing/NAME.
add_library(bench_routing STATIC script.c vllm_ids.c)
target_link_libraries(bench_routing PUBLIC common_wire)

add_custom_target(router_bench DEPENDS lockstep)
foreach(name choice load mock)
  add_executable(bench_routing_${name} ${name}_main.c)
  set_target_properties(bench_routing_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(bench_routing_${name} PRIVATE bench_routing)
  add_dependencies(router_bench bench_routing_${name})
endforeach()
target_link_libraries(bench_routing_choice PRIVATE router)
add_dependencies(test_programs router_bench)
