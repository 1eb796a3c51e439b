#include "router/engines/dialect.h"

static const struct foreign_dialect plain = {.engine = "other"};

static const struct foreign_dialect *const dialects[] = {
    &foreign_vllm,
    &foreign_llama_cpp,
    &foreign_sglang,
};

const struct foreign_dialect *foreign_dialect_find(const char *engine)
{
    for (size_t i = 0; i < COUNT_OF(dialects); i++)
        if (str_is(str_from(engine), dialects[i]->engine))
            return dialects[i];
    return &plain;
}
