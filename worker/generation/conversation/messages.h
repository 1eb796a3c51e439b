/* A chat's `messages`, and the fields that say how its template is to render them. */
#pragma once

#include "worker/generation/fields.h"
#include "worker/generation/served_model.h"

/*
 * Checks them, and rewrites them in place into the shape that the model's template is written for.
 * `input` borrows from the request's JSON.
 */
bool messages_read(const struct served_model *model, const struct fields *fields,
                   struct chat_template_input *input);
