/*
 * All that requests need to know about the model. It never changes once requests are admitted, so
 * any thread may read it.
 */
#pragma once

#include "worker/engine/setup.h"
#include "worker/generation/conversation/chat_style.h"
#include "worker/model/hub.h"
#include "worker/model/prompts.h"
#include "worker/text/grammar.h"

#define SERVED_MODEL_NUMERICS_SIZE 64

struct served_model {
    struct option_list names;       /* requests may give any of them */
    const char *name;               /* the first, which answers carry */
    char commit[MODEL_COMMIT_SIZE]; /* empty unless it came from the hub */
    struct engine_setup setup;
    const struct model_spec *config; /* its `output` says whether it generates, embeds or scores */
    struct model_prompts prompts;
    struct tokenizer *tokenizer;
    struct chat_template *chat; /* never NULL, though it may hold no template */
    struct chat_style style;
    char *markup;                     /* from chat_markup_find() */
    struct grammar_library *grammars; /* which guards its own caches */
    bool templates_pairs;             /* it scores, and `chat` frames each pair */
    bool reports_cached_tokens;
    bool allows_special_tokens; /* those that a message spells become tokens */
    char *template_variables;   /* the text of a JSON object, or NULL */
    uint32_t context_tokens;    /* the most that a prompt and its answer, or an input, may have */
    uint32_t cache_tokens;      /* the same, for the whole KV cache */
    /* Its memory makes one of those less than other workers with its fingerprint may allow. */
    bool is_short_of_room;
    int32_t eos_tokens[MODEL_MAX_EOS + 1 + CHAT_STYLE_MAX_END_TOKENS]; /* in rising order */
    uint32_t eos_count;
    int64_t loaded_s;
    /* Workers with the same one can take over each other's requests. 0 until the ranks have loaded.
     */
    uint64_t fingerprint;
    /* On CPUs, workers that also have the same numerics give the same bytes. */
    char numerics[SERVED_MODEL_NUMERICS_SIZE];
};

/* All the names, and the main one, both borrowed from the settings. */
struct option_list served_model_names(const struct engine_settings *settings);
const char *served_model_name(const struct engine_settings *settings);

/* Reads all but the weights themselves, and so leaves the fingerprint for later. */
struct served_model *served_model_load(const struct engine_settings *settings,
                                       const struct devices *devices,
                                       const struct model_location *location, struct error *error);
/* Whether it would load. */
bool served_model_check(const struct engine_settings *settings, const struct devices *devices,
                        const struct model_location *location, struct error *error);
/* Accepts NULL. */
void served_model_free(struct served_model *model);

/* The most tokens that a prompt and its answer can have on this worker. */
static inline uint32_t served_model_room(const struct served_model *model)
{
    return MIN_OF(model->context_tokens, model->cache_tokens);
}

bool served_model_has_name(const struct served_model *model, struct str name);
