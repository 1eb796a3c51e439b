#include "router/engines/timings.h"

#include "router/request/skim.h"

#define MS_PER_SECOND 1000.0
#define LEAST_MS 0.001

/* It counts in microseconds, so a time has no exponent. */
static float read_ms(struct str value)
{
    uint32_t whole = 0;
    router_skim_count(str_split(&value, '.'), &whole);
    float ms = (float)whole;
    float place = 1;
    for (size_t i = 0; i < MIN_OF(value.length, 3); i++)
        ms += (float)((unsigned char)(value.data[i] - '0') % 10) * (place /= 10);
    return ms;
}

struct foreign_timings foreign_timings_read(struct str json)
{
    struct foreign_timings timings = {0};
    uint32_t cached = 0;
    struct str rest = router_skim_inside(json, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        if (str_equal(key, STR("\"cache_n\"")))
            router_skim_count(value, &cached);
        else if (str_equal(key, STR("\"prompt_n\"")))
            router_skim_count(value, &timings.prompt_tokens);
        else if (str_equal(key, STR("\"predicted_n\"")))
            router_skim_count(value, &timings.tokens);
        else if (str_equal(key, STR("\"predicted_ms\"")))
            timings.generation_ms = read_ms(value);
    }
    timings.prompt_tokens += cached;
    return timings;
}

static void set_number(struct foreign_splices *splices, struct str value, double number)
{
    if (value.length > 0)
        buffer_format(foreign_splice(splices, value), "%.7g", number);
}

void foreign_timings_repair(struct foreign_splices *splices, struct str json,
                            struct foreign_timings whole)
{
    struct str cache = router_skim_field(json, STR("cache_n"));
    uint32_t cached = 0;
    router_skim_count(cache, &cached);
    cached = MIN_OF(cached, whole.prompt_tokens);
    foreign_splice_count(splices, cache, cached);
    foreign_splice_count(splices, router_skim_field(json, STR("prompt_n")),
                         whole.prompt_tokens - cached);
    foreign_splice_count(splices, router_skim_field(json, STR("predicted_n")), whole.tokens);

    double ms = MAX_OF((double)whole.generation_ms, LEAST_MS);
    double token_ms = ms / MAX_OF(whole.tokens, 1);
    set_number(splices, router_skim_field(json, STR("predicted_ms")), ms);
    set_number(splices, router_skim_field(json, STR("predicted_per_token_ms")), token_ms);
    set_number(splices, router_skim_field(json, STR("predicted_per_second")),
               MS_PER_SECOND / token_ms);
}
