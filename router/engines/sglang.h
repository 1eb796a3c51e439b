/* What the parts of SGLang's dialect share. */
#pragma once

#include "router/engines/dialect.h"

#define SGLANG_THOUGHT_START "<think>"
#define SGLANG_THOUGHT_END "</think>"

enum {
    SGLANG_PARSES_THOUGHTS = FOREIGN_OWN_ABILITY,
    SGLANG_HAS_NO_MIN_P = FOREIGN_OWN_ABILITY << 1, /* among its model's defaults for a chat */
    SGLANG_DETOKENIZES = FOREIGN_OWN_ABILITY << 2,
};

/* Whether SGLang's parser takes this chat's thoughts out of its content. */
bool foreign_sglang_separates(const struct foreign_request *request, uint32_t abilities);
/* Whether a grammar holds this chat's tool calls to their schemas. */
bool foreign_sglang_binds_calls(const struct foreign_request *request);

enum foreign_study foreign_sglang_study_chat(struct foreign_seam *seam,
                                             struct foreign_question *question);
void foreign_sglang_extend_chat(const struct foreign_seam *seam, struct foreign_edit *edit);

enum foreign_study foreign_sglang_study_completion(struct foreign_seam *seam,
                                                   struct foreign_question *question);
void foreign_sglang_extend_completion(const struct foreign_seam *seam, struct foreign_edit *edit);
