#include "common/wire/openapi.h"

#include <pthread.h>

#include "common/http/reply.h"
#include "common/options/yaml_json.h"

/* The file beside this one, which cmake/Embed.cmake compiles. */
extern const char openapi_yaml[];

static struct buffer json;

/* Only memory can be lacking, since the tests have read the same text. */
static void convert(void)
{
    yaml_parser_t parser;
    yaml_document_t document;
    if (!yaml_parser_initialize(&parser))
        return;
    yaml_parser_set_input_string(&parser, (const unsigned char *)openapi_yaml,
                                 strlen(openapi_yaml));
    if (yaml_parser_load(&parser, &document)) {
        if (!option_yaml_to_json(&document, yaml_document_get_root_node(&document), MIB, &json,
                                 &(struct error){0}))
            buffer_free(&json);
        yaml_document_delete(&document);
    }
    yaml_parser_delete(&parser);
}

static void handle_get(void *context, struct http_exchange *exchange)
{
    (void)context;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, convert);
    if (json.length > 0) {
        http_reply_json(exchange, 200, buffer_str(&json));
        return;
    }
    struct http_problem problem;
    http_problem_set(&problem, 500, NULL, NULL, "the OpenAPI document could not be read");
    http_reply_problem(exchange, &problem);
}

void openapi_serve(struct http_exchange *exchange)
{
    http_route(&(struct http_route){"GET", OPENAPI_PATH, handle_get}, 1, NULL, exchange);
}
