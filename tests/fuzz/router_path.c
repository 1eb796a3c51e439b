/* Whatever its spelling, no path leaves /v1/, and none loads an adapter for other tenants. */
#include "router/request/engine_routes.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz_one(struct str input)
{
    enum router_passage passage = router_engine_route_find(STR("POST"), input).passage;
    if (passage == ROUTER_PASSAGE_NONE || passage == ROUTER_PASSAGE_ESCAPE)
        return;
    assert(passage == ROUTER_PASSAGE_INFERENCE || str_starts_with(input, STR("/v1/")));
    assert(str_find(input, STR("/../")) == STR_NOT_FOUND && !str_ends_with(input, STR("/..")));
    assert(str_find(input, STR("/..;")) == STR_NOT_FOUND);
    assert(str_find(input, STR("%2e")) == STR_NOT_FOUND && !memchr(input.data, 0, input.length));
    if (passage == ROUTER_PASSAGE_ADMINISTRATION)
        return;
    assert(!memchr(input.data, '%', input.length));
    assert(!str_starts_with(input, STR("/v1/load_")) && !str_starts_with(input, STR("/v1//load_")));
}
