#include "router/engines/salt.h"

#include "router/request/skim.h"

bool foreign_salt_write(struct buffer *out, struct str body, struct tenant tenant,
                        bool forbids_reuse)
{
    struct str rest = router_skim_object(body);
    buffer_append_byte(out, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        router_skim_value(&rest);
        if (router_skim_is(key, STR("cache_salt")) ||
            (forbids_reuse && router_skim_is(key, STR("cache_prompt"))))
            continue;
        buffer_append(out, (struct str){key.data, (size_t)(rest.data - key.data)});
        buffer_append_byte(out, ',');
    }
    char text[TENANT_TEXT_SIZE];
    tenant_format(tenant, text);
    buffer_format(out, "\"cache_salt\":\"%s\"%s}", text,
                  forbids_reuse ? ",\"cache_prompt\":false" : "");
    return str_is(str_trim(rest), "}");
}
