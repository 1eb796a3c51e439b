#include "router/engines/errors.h"

#include "common/base/buffer.h"
#include "tests/support/unit.h"

/* With ' for ". */
static void assert_event(const char *text, int status, bool is_plain)
{
    struct buffer event = {0};
    buffer_format(&event, "%s\n\n", text);
    for (char *quote; (quote = strchr(event.data, '\''));)
        *quote = '"';
    struct foreign_error error = foreign_error_in_event(buffer_str(&event));
    if (error.status != status || error.is_plain != is_plain)
        fail_msg("%s gives %d, and is %splain", text, error.status, error.is_plain ? "" : "not ");
    for (size_t length = 0; length < event.length; length++)
        foreign_error_in_event(str_take(buffer_str(&event), length));
    buffer_free(&event);
}

TEST(each_engines_errors_are_found_with_their_status)
{
    /* vLLM, SGLang and llama.cpp */
    assert_event("data: {'error': {'message': 'm', 'type': 'InternalServerError', 'code': 500}}",
                 500, true);
    assert_event("data: {'error': {'object': 'error', 'type': 'BadRequestError', 'code': 400}}",
                 400, true);
    assert_event("data:{'error':{'code':503,'type':'SERVICE_UNAVAILABLE'}}\r", 503, true);
    assert_event("error: {'code':400,'message':'m','type':'exceed_context_size_error'}", 400,
                 false);
    assert_event("data: {'object':'error','message':'m','code':502}", 502, false);
    assert_event("data: {'choices':[{'finish_reason':null},{'finish_reason':'abort'}]}", 500,
                 false);
    assert_event("data: {'choices':[{'finish_reason':'error'}]}", 500, false);
    assert_event("data: {'choices':[{'finish_reason':'server_interrupted'}]}", 500, false);
    /* Their routes for messages and responses */
    assert_event("event: error\ndata: {'type':'error','error':{'type':'overloaded_error'}}", 503,
                 true);
    assert_event("event: error\ndata: {'code':400,'message':'m'}", 400, true);
    assert_event("data: {'type':'error','code':'invalid_prompt'}", 400, true);
    assert_event("data: {'type':'response.failed','response':{'error':{'code':'server_error'}}}",
                 500, true);
    assert_event("data: {'type':'response.failed','response':{'status':'failed'}}", 500, true);
    assert_event("data: {'object':'response','status':'failed','error':null}", 500, false);
    assert_event("data: {'object':'response','status':'cancelled'}", 500, false);
    assert_event("data: {'type':'response.completed',"
                 "'response':{'object':'response','status':'cancelled'}}",
                 500, false);
    /* Other servers */
    assert_event("data: {'error':'m','error_type':'validation'}", 400, true);
    assert_event("data: {'error':{'code':'429'}}", 429, true);
    assert_event("data: {'error':{'code':'too_long','type':'invalid_request_error'}}", 400, true);
    assert_event("data: {\r\ndata:  'error': {\r\ndata:   'code': 503}}\r", 503, false);
    assert_event("{'error':{'code':502}}", 502, false);
    assert_event(": ping\ndata: {'id':'1','choices':[],'error':{'code':200}}", 500, true);
}

TEST(what_a_model_writes_is_no_error)
{
    static const char *const events[] = {
        "data: {'choices':[{'delta':{'content':'error'},'finish_reason':'stop'}]}",
        "data: {'choices':[{'text':'\\n\\ndata: {\\'error\\':{\\'code\\':500}}'}]}",
        "data: {'choices':[{'text':'\\',\\'finish_reason\\':\\'abort'}]}",
        "data: {'choices':[{'logprobs':{'top_logprobs':[{'error':-1.5}]}}]}",
        "data: {'type':'content_block_start','content_block':{'input':{'error':{'code':500}}}}",
        "data: {'type':'response.completed','response':{'error':null}}",
        "data: {'object':'response','status':'incomplete','output':[{'status':'failed'}]}",
        "data: {'choices':[],'error':null}",
        "data: {'choices':[],'error':{}}",
        "data: {'choices':[],'error':''}",
        "data: {'choices':[{'text':\ndata: 'error'}]}",
        "data: error",
        ": error",
    };
    for (size_t i = 0; i < COUNT_OF(events); i++)
        assert_event(events[i], 0, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_engines_errors_are_found_with_their_status),
        cmocka_unit_test(what_a_model_writes_is_no_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
