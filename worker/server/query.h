/* A request that is answered in the job pool, with no engine, such as /tokenize. */
#pragma once

#include "worker/dialects/dialect.h"
#include "worker/server/state.h"

void query_start(struct worker *worker, struct http_exchange *exchange, dialect_query *answer);
