/* Questions that several dialects put to a worker, and the reading of its answers. */
#pragma once

#include "router/engines/dialect.h"

#define FOREIGN_PROBE_WORDS "Lockstep"
/* The inside of a JSON string. Different tokenizers give it different ids. */
#define FOREIGN_PROBE_TEXT FOREIGN_PROBE_WORDS " asks: 12345 + naïve 日本語\\n\\tdef x():"

/* Begins a POST. The caller adds at least one member to its body, and the closing brace. */
void foreign_question_open(struct foreign_question *question, const char *path, struct str model);
/* A member of the answer. It is empty if absent or null, or if the status was not 200. */
struct str foreign_question_member(const struct foreign_question *question, struct str name);

/*
 * Asks for a stream of one token, with its ids, and returns true. `start` is the body's last
 * members. Unless `end` is NULL, the findings' ids and then `end` follow them.
 */
bool foreign_probe_ask_ids(struct foreign_findings *findings, struct foreign_question *question,
                           enum foreign_route route, const char *start, const char *end);
/* Returns whether the stream gave both its prompt's ids and a token's. Adds the prompt's. */
bool foreign_probe_read_ids(const struct foreign_question *question, struct foreign_ids *prompt);
/* Whether the stream's prompt was just the findings' ids. */
bool foreign_probe_took_ids(const struct foreign_findings *findings,
                            const struct foreign_question *question);
