/* A config.json and a generation_config.json. What loads must keep the promises of config.h. */
#include <math.h>

#include "tests/fuzz/support/fuzz.h"
#include "worker/model/config.h"
#include "worker/model/folder.h"
#include "worker/model/layout.h"
#include "worker/model/names.h"

/* The ranks' rows cover the part in order, and none is empty. */
static void check_shards(const struct model_spec *config, uint32_t rank_count)
{
    struct error error;
    if (!model_shard_check(config, rank_count, &error))
        return;
    struct model_place place = {0};
    do {
        uint32_t end = 0;
        for (uint32_t rank = 0; rank < rank_count; rank++) {
            struct model_range rows =
                model_shard_rows((struct model_shard){config, rank, rank_count}, place);
            assert(rows.first <= end && rows.count > 0 && rows.first + rows.count >= end);
            end = rows.first + rows.count;
        }
        assert(end == model_shape_of(config, place).rows);
        place.expert = config->experts.count; /* they are all alike */
    } while (model_place_next(config, &place));
}

static void check_attention(const struct model_attention *attention, uint32_t max_positions)
{
    const struct model_rope *rope = &attention->rope;
    assert(attention->kv_heads >= 1 && attention->query_heads % attention->kv_heads == 0);
    assert(attention->head_size % 2 == 0 && attention->head_size <= MODEL_MAX_HEAD_SIZE);
    assert(rope->turned_pairs > 0 && isfinite(attention->scale));
    assert(rope->turned_pairs <= rope->pair_gap && 2 * rope->pair_gap <= attention->head_size);
    for (uint32_t i = 0; i < rope->turned_pairs; i++)
        assert(isfinite(rope->frequencies[i] * (float)max_positions));
    assert(isfinite(rope->attention_factor));
}

static void check_encoder(const struct model_spec *config)
{
    const struct model_attention *attention = &config->attentions[MODEL_FULL_ATTENTION];
    const struct model_encoder *encoder = &config->encoder;
    assert(attention->kv_heads == attention->query_heads && isfinite(attention->scale));
    assert(attention->query_heads * attention->head_size == config->hidden_size);
    assert((uint32_t)(encoder->padding_token + 1) + config->max_positions ==
           encoder->position_rows);
    assert(encoder->type_count >= 1 && config->output.task != MODEL_GENERATES);
}

static void check_layers(const struct model_spec *config)
{
    const struct model_experts *experts = &config->experts;
    const struct model_delta_net *net = &config->delta_net;
    bool has_cache[MODEL_DELTA_NET + 1] = {0};
    for (uint32_t i = 0; i < config->layer_count; i++) {
        const struct model_layer *layer = &config->layers[i];
        assert(layer->mlp_units > 0 || layer->has_experts);
        assert(layer->mlp_units <= MODEL_MAX_INTERMEDIATE_SIZE);
        if (layer->has_experts)
            assert(experts->chosen >= 1 && experts->chosen <= experts->count && experts->units > 0);
        if (layer->mixer == MODEL_DELTA_NET)
            assert(net->key_heads >= 1 && net->value_heads % net->key_heads == 0);
        if (layer->mixer == MODEL_WINDOW_ATTENTION)
            assert(config->attentions[layer->mixer].window > 0);
        assert(!layer->borrows_cache || has_cache[layer->mixer]);
        has_cache[layer->mixer] = true;
    }
}

/* A part's last row is in the tensor. */
static void check_names(const struct model_spec *config)
{
    struct model_place place = {0};
    do {
        struct model_name names[MODEL_MAX_NAMES];
        size_t count = model_names_of(config, place, names);
        uint32_t last = model_shape_of(config, place).rows - 1;
        for (const struct model_name *name = names; name < names + count; name++)
            assert(name->first_row + last / name->run * name->stride + last % name->run <
                   name->stored_rows);
        place.expert = config->experts.count;
    } while (model_place_next(config, &place));
}

static void check_config(const struct model_spec *config)
{
    assert(config->layer_count >= 1 && config->layer_count <= MODEL_MAX_LAYERS);
    assert(config->max_positions >= 1 && config->max_positions <= MODEL_MAX_POSITIONS);
    assert(config->norm_epsilon > 0);
    if (model_is_encoder(config))
        check_encoder(config);
    for (enum model_mixer kind = 0; kind < MODEL_ATTENTION_KINDS; kind++) {
        if (model_has_mixer(config, kind) && !model_is_encoder(config))
            check_attention(&config->attentions[kind], config->max_positions);
    }
    check_layers(config);
    check_names(config);
    for (uint32_t i = 0; i < config->eos_count; i++)
        assert((uint32_t)config->eos_tokens[i] < config->vocab_size);
    for (uint32_t rank_count = 1; rank_count <= 3; rank_count++)
        check_shards(config, rank_count);
}

void fuzz_one(struct str input)
{
    fuzz_write_file(MODEL_CONFIG_FILE, fuzz_take_part(&input));
    fuzz_write_file(MODEL_GENERATION_FILE, input);
    struct model_spec config;
    struct error error = {0};
    if (model_config_load(fuzz_folder(), &(struct model_overrides){0}, &config, &error))
        check_config(&config);
    else
        fuzz_check_error(&error);
}
