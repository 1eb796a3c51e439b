/* What reply.c shares with the two kinds of reply: tagged text, and Harmony's messages. */
#pragma once

#include "worker/text/reply.h"

/* Lists the call that the reader has, and brings its arguments up to date. */
void reply_list_call(struct reply *reply);
/* Frees the reader, and ends the reply if that was its one call. */
void reply_leave_call(struct reply *reply);

void tagged_take(struct reply *reply, char byte);
void tagged_finish(struct reply *reply, bool cut);
void tagged_free(struct reply *reply);
bool tagged_is_thinking(const struct reply *reply);

void harmony_take(struct reply *reply, char byte);
void harmony_take_token(struct reply *reply, struct str token);
void harmony_finish(struct reply *reply, bool cut);
bool harmony_is_thinking(const struct reply *reply);
bool harmony_is_in_header(const struct reply *reply);
bool harmony_has_token(struct str text);
