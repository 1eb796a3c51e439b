#pragma once

#include "worker/generation/fields.h"

/*
 * Refuses, by name, a parameter of OpenAI, vLLM or SGLang that Lockstep does not implement, or not
 * for this kind of request. Values that ask for nothing pass, and so do unknown names.
 */
bool unsupported_check(const struct fields *fields, bool is_chat);
