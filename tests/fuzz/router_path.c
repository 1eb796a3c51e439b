/* Whatever its spelling, a path that is passed on cannot leave /v1/ or load an adapter. */
#include "router/request/engine_routes.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz_one(struct str input)
{
    enum router_passage passage = router_engine_route_find(STR("POST"), input).passage;
    if (passage != ROUTER_PASSAGE_UNKNOWN && passage != ROUTER_PASSAGE_INFERENCE)
        return;
    assert(passage == ROUTER_PASSAGE_INFERENCE || str_starts_with(input, STR("/v1/")));
    assert(str_find(input, STR("/../")) == STR_NOT_FOUND && !str_ends_with(input, STR("/..")));
    assert(!memchr(input.data, '%', input.length) && !memchr(input.data, 0, input.length));
    assert(!str_starts_with(input, STR("/v1/load_")) && !str_starts_with(input, STR("/v1//load_")));
}
