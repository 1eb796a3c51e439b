#include "worker/engine/pooling.h"

#include <assert.h>

void pooling_plan_output(const struct pooling *pooling, const struct sequence *sequence,
                         struct plan *plan, uint32_t row)
{
    uint32_t span =
        pooling->kind == MODEL_POOL_LAST ? 1 : sequence->token_count - sequence->skipped_count;
    assert(span <= row + 1);
    plan->outputs[plan->header->output_count++] = (struct plan_output){
        .row = row + 1 - span,
        .pooled_rows = pooling->kind == MODEL_POOL_FIRST ? 1 : span,
    };
}

void pooling_plan_places(const struct pooling *pooling, const struct sequence *sequence,
                         struct plan *plan)
{
    const struct model_encoder *encoder = &pooling->encoder;
    if (encoder->position_rows == 0)
        return;
    bool has_types = encoder->type_count > 1 && sequence->first_of_type_1 > 0;
    uint32_t next = (uint32_t)(encoder->padding_token + 1);
    for (uint32_t i = 0; i < sequence->token_count; i++) {
        bool is_padding = sequence->tokens[i] == encoder->padding_token;
        plan->places[plan->header->place_count++] = (struct plan_place){
            .position = is_padding ? (uint32_t)encoder->padding_token : next++,
            .type = has_types && i >= sequence->first_of_type_1,
        };
    }
    assert(next <= encoder->position_rows);
}
