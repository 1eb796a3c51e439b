#include "worker/dialects/dialect.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/generation/parameters.h"

void *dialect_open(const struct dialect *dialect, struct request *request, struct str body,
                   struct http_problem *problem)
{
    struct fields fields;
    void *writer = memory_alloc(1, dialect->writer_size);
    bool ok = fields_parse(&fields, body, problem) &&
              fields_check_served_model(&fields, request->model) &&
              parameters_read_priority(request, &fields) && dialect->read(writer, request, &fields);
    json_object_put(fields.object);
    if (ok)
        return writer;
    dialect_close(dialect, writer);
    return NULL;
}

void dialect_close(const struct dialect *dialect, void *writer)
{
    if (writer)
        dialect->free(writer);
    free(writer);
}
