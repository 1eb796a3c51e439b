#include "router/engines/errors.h"

#include "router/request/skim.h"

/* Anthropic's API, and OpenAI's for responses, give a name where the others give a status. */
static const struct {
    const char *name;
    int status;
} named_statuses[] = {
    {"invalid_request_error", 400}, {"BadRequestError", 400},
    {"invalid_prompt", 400},        {"validation", 400},
    {"permission_error", 403},      {"not_found_error", 404},
    {"request_too_large", 413},     {"rate_limit_error", 429},
    {"rate_limit_exceeded", 429},   {"overloaded_error", 503},
};

static struct str object_in(struct str inside, struct str name)
{
    return router_skim_inside(router_skim_member(inside, name), '{');
}

/* The status that a number, a string of digits or a name stands for, or 0. */
static int read_status(struct str value)
{
    for (size_t i = 0; i < COUNT_OF(named_statuses); i++)
        if (router_skim_is(value, str_from(named_statuses[i].name)))
            return named_statuses[i].status;
    if (value.length == 5 && value.data[0] == '"')
        value = str_take(str_skip(value, 1), 3);
    int status = 0;
    for (size_t i = 0; value.length == 3 && i < value.length; i++) {
        if (value.data[i] < '0' || value.data[i] > '9')
            return 0;
        status = status * 10 + (value.data[i] - '0');
    }
    return status >= 400 && status <= 599 ? status : 0;
}

/* `details` is the inside of the object that has the code and the message. */
static struct foreign_error describe(struct str json, struct str details)
{
    static const char *const names[] = {"code", "http_status_code", "type", "error_type"};
    int status = 0;
    for (size_t i = 0; i < COUNT_OF(names) && status == 0; i++)
        status = read_status(router_skim_member(details, str_from(names[i])));
    struct str type = router_skim_member(details, STR("type"));
    return (struct foreign_error){
        .status = status ? status : 500,
        .json = json,
        .message = router_skim_member(details, STR("message")),
        .may_be_mislabelled = status == 400 && router_skim_is(type, STR("BadRequestError")),
    };
}

struct foreign_error foreign_error_given_up(struct str json)
{
    return (struct foreign_error){500, json, .message = STR("\"it gave up the request\"")};
}

/* Engines end a choice so when they drop its request, and then send [DONE] as if all were well. */
static bool has_broken_choice(struct str inside)
{
    struct str choices = router_skim_inside(router_skim_member(inside, STR("choices")), '[');
    for (struct str choice; (choice = router_skim_value(&choices)).length > 0;) {
        struct str reason =
            router_skim_member(router_skim_inside(choice, '{'), STR("finish_reason"));
        if (router_skim_is(reason, STR("error")) || router_skim_is(reason, STR("abort")) ||
            router_skim_is(reason, STR("server_interrupted")))
            return true;
    }
    return false;
}

/* The same on /v1/responses, where vLLM even calls the last event `response.completed`. */
static bool is_broken_response(struct str inside)
{
    struct str status = router_skim_member(inside, STR("status"));
    return router_skim_is(router_skim_member(inside, STR("object")), STR("response")) &&
           (router_skim_is(status, STR("failed")) || router_skim_is(status, STR("cancelled")));
}

/*
 * Nearly every event and answer is passed over by this alone. It looks for "error", "abort",
 * "server_interrupted", "response" and "response.failed" in one pass, by a letter that they share.
 */
static bool may_report(struct str text)
{
    for (const char *found; text.length > 0 && (found = memchr(text.data, 'r', text.length));) {
        text = str_skip(text, (size_t)(found - text.data) + 1);
        if (str_starts_with(text, STR("ror")) || str_starts_with(text, STR("t\"")) ||
            str_starts_with(text, STR("rupted\"")) || str_starts_with(text, STR("esponse\"")) ||
            str_starts_with(text, STR("esponse.failed")))
            return true;
    }
    return false;
}

struct foreign_error foreign_error_in_body(struct str json)
{
    if (!may_report(json))
        return (struct foreign_error){0};
    struct str inside = router_skim_object(json);
    struct str member = router_skim_member(inside, STR("error"));
    struct str details = router_skim_inside(member, '{');
    bool is_text = member.length > 2 && member.data[0] == '"';
    struct str first = details;
    struct foreign_error error = {0};
    if (is_text || router_skim_value(&first).length > 0) {
        error = describe(json, is_text ? inside : details);
        error.message = is_text ? member : error.message;
        error.is_wrapped = error.is_plain = true;
        return error;
    }
    struct str type = router_skim_member(inside, STR("type"));
    if (router_skim_is(type, STR("response.failed"))) {
        error = describe(json, object_in(object_in(inside, STR("response")), STR("error")));
        error.is_plain = true;
    } else if (router_skim_is(type, STR("error"))) {
        error = describe(json, inside);
        error.is_plain = true;
    } else if (router_skim_is(router_skim_member(inside, STR("object")), STR("error"))) {
        error = describe(json, inside);
    } else if (has_broken_choice(inside) || is_broken_response(inside) ||
               is_broken_response(object_in(inside, STR("response")))) {
        error = foreign_error_given_up(json);
    }
    return error;
}

struct foreign_error foreign_error_in_message(struct str json)
{
    struct str inside = router_skim_object(json);
    bool is_broken = router_skim_is(router_skim_member(inside, STR("type")), STR("message")) &&
                     router_skim_member(inside, STR("stop_reason")).length == 0;
    return is_broken ? foreign_error_given_up(json) : foreign_error_in_body(json);
}

/* Clients join an event's data lines. No report can point into the result, so its status must do.
 */
static int status_across_lines(struct str event)
{
    struct buffer joined = {0};
    while (event.length > 0) {
        struct str value = str_split(&event, '\n');
        if (str_is(str_split(&value, ':'), "data"))
            buffer_append(&joined, value);
    }
    int status = foreign_error_in_body(buffer_str(&joined)).status;
    buffer_free(&joined);
    return status;
}

struct foreign_error foreign_error_in_event(struct str event)
{
    if (!may_report(event))
        return (struct foreign_error){0};
    /* A server that fails may write its usual error body into the stream, which clients skip. */
    struct foreign_error error = foreign_error_in_body(str_trim(event));
    error.is_plain = error.is_wrapped = false;
    bool is_named = false;
    struct str data = {0};
    size_t data_count = 0;
    for (struct str rest = event; rest.length > 0 && error.status == 0;) {
        struct str value = str_split(&rest, '\n');
        struct str field = str_split(&value, ':');
        value = str_trim(value);
        if (str_is(field, "event")) {
            is_named = str_is(value, "error");
        } else if (str_is(field, "error")) {
            /* Older releases of llama.cpp use this field, which clients skip. */
            error = describe(value, router_skim_object(value));
        } else if (str_is(field, "data")) {
            data = value;
            data_count++;
            error = foreign_error_in_body(data);
        }
    }
    if (error.status == 0 && data_count > 1)
        error = (struct foreign_error){.status = status_across_lines(event), .json = event};
    if (error.status == 0 && is_named) {
        error = describe(data, router_skim_object(data));
        error.is_plain = true;
    }
    return error;
}
