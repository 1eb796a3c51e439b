/* The router's one pass over a body must find the model that a JSON parser finds. */
#include "common/base/json.h"
#include "router/engines/salt.h"
#include "router/request/body.h"
#include "tests/fuzz/support/fuzz.h"

/* Whatever the client wrote, a parser must find the router's salt. */
static void check_salting(struct str input, struct tenant tenant, const json_object *parsed)
{
    struct buffer salted = {0};
    struct error error;
    char text[TENANT_TEXT_SIZE];
    bool is_salted = foreign_salt_write(&salted, input, tenant, false);
    json_object *result = is_salted && parsed ? json_parse(buffer_str(&salted), &error) : NULL;
    if (result) {
        struct str salt = tenant_format(tenant, text);
        assert(str_equal(json_to_str(json_member(result, "cache_salt")), salt));
        (void)salt;
    }
    json_object_put(result);
    buffer_free(&salted);
}

void fuzz_one(struct str input)
{
    router_body_read(STR("multipart/form-data"), input, (struct tenant){0});
    struct router_body body = router_body_read(STR(""), input, tenant_of_key(STR("key")));
    struct error error;
    json_object *parsed = json_parse(input, &error);
    if (parsed && input.data[0] == '{' && input.length < KIB &&
        !memchr(input.data, 0, input.length))
        assert(body.model == router_model_hash(json_to_str(json_member(parsed, "model"))));
    check_salting(input, body.tenant, parsed);
    json_object_put(parsed);
}
