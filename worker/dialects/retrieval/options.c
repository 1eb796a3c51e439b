#include "worker/dialects/retrieval/options.h"

#include <strings.h>

bool retrieval_check_unsupported(const struct fields *body)
{
    static const struct {
        const char *name;
        const char *harmless; /* as JSON, besides false and the empty values */
    } parameters[] = {
        {"chat_template", NULL},
        {"chat_template_kwargs", NULL},
        {"embed_dtype", "\"float32\""},
        {"embedding_type", "\"float\""},
        {"endianness", "\"native\" \"little\""},
        {"instruction", NULL},
        {"late_chunking", NULL},
        {"lora_path", NULL},
        {"max_chunks_per_doc", "1"},
        {"messages", NULL},
        {"output_dtype", "\"float\""},
        {"padding", "\"do_not_pad\""},
        {"rank_fields", "[\"text\"]"},
        {"relevant_spans", NULL},
        {"stream", NULL},
        {"task", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        json_object *value = json_member(body->object, parameters[i].name);
        if (!value)
            continue;
        struct str text = str_from(json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN));
        struct str lists[] = {STR("false \"\" [] {}"), str_from(parameters[i].harmless)};
        bool is_harmless = false;
        for (struct str *rest = lists; rest < lists + COUNT_OF(lists); rest++) {
            while (rest->length > 0)
                is_harmless |= str_equal(str_split(rest, ' '), text);
        }
        if (!is_harmless)
            return fields_refuse(body, parameters[i].name, "is not supported");
    }
    return true;
}

static bool is_word(struct str text, const char *word)
{
    return text.length == strlen(word) && strncasecmp(text.data, word, text.length) == 0;
}

static bool read_side(const struct fields *body, const char *name, bool *left)
{
    struct str side = {0};
    if (!fields_string(body, name, &side))
        return false;
    if (side.data)
        *left = is_word(side, "left");
    return !side.data || *left || is_word(side, "right") ||
           fields_refuse(body, name, "must be \"left\" or \"right\"");
}

/* It is true or false for TEI and Jina, and a side for Cohere and NVIDIA. */
static bool read_truncate(const struct fields *body, bool *is_wanted, bool *left)
{
    struct str word = json_to_str(json_member(body->object, "truncate"));
    if (!word.data)
        return fields_bool(body, "truncate", is_wanted);
    *is_wanted = !is_word(word, "none");
    if (*is_wanted)
        *left = is_word(word, "start");
    return !*is_wanted || *left || is_word(word, "end") ||
           fields_refuse(body, "truncate", "must be true, false, \"NONE\", \"START\" or \"END\"");
}

bool retrieval_read_truncation(const struct served_model *model, const struct fields *body,
                               struct tokenizer_truncation *truncation)
{
    bool is_wanted = false;
    int64_t most = -1;
    truncation->left = tokenizer_truncates_left(model->tokenizer);
    if (!fields_bool(body, "truncation", &is_wanted) ||
        !read_truncate(body, &is_wanted, &truncation->left) ||
        !fields_integer(body, "truncate_prompt_tokens", -1, INT32_MAX, &most) ||
        !read_side(body, "truncation_direction", &truncation->left) ||
        !read_side(body, "truncation_side", &truncation->left))
        return false;
    is_wanted |= json_member(body->object, "truncate_prompt_tokens") != NULL;
    size_t limit = most < 0 ? model->context_tokens : MIN_OF((size_t)most, model->context_tokens);
    truncation->max_tokens = is_wanted ? limit : SIZE_MAX;
    return true;
}

static bool refuse_prompt(const struct model_prompts *prompts, const struct fields *body,
                          const char *name)
{
    if (prompts->count == 0)
        return fields_refuse(body, name, "names a prompt, and this model has none");
    struct buffer names = {0};
    for (size_t i = 0; i < prompts->count; i++)
        buffer_format(&names, "%s\"%s\"", i > 0 ? ", " : "", prompts->items[i].name);
    fields_refuse(body, name, "must name one of this model's prompts: %s", names.data);
    buffer_free(&names);
    return false;
}

/*
 * An `input_type` says what the text is for, so a model without a prompt for queries, or for
 * documents, needs none. The names are tried as sentence-transformers tries them.
 */
static bool find_for_type(const struct model_prompts *prompts, struct str type,
                          const struct model_prompt **prompt)
{
    static const char *const names[][5] = {
        {"query", "search_query"},
        {"document", "passage", "corpus", "search_document"},
    };
    for (size_t use = 0; use < COUNT_OF(names); use++) {
        const struct model_prompt *found = NULL;
        bool is_meant = false;
        for (const char *const *name = names[use]; *name; name++) {
            is_meant |= str_is(type, *name);
            found = found ? found : model_prompts_find(prompts, str_from(*name));
        }
        if (is_meant) {
            *prompt = found ? found : *prompt;
            return true;
        }
    }
    return prompts->count == 0;
}

bool retrieval_read_prompt(const struct served_model *model, const struct fields *body,
                           const struct model_prompt **prompt)
{
    const struct model_prompts *prompts = &model->prompts;
    struct str name = {0};
    struct str type = {0};
    if (!fields_string(body, "prompt_name", &name) || !fields_string(body, "input_type", &type))
        return false;
    if (name.data) {
        *prompt = model_prompts_find(prompts, name);
        return *prompt || name.length == 0 || refuse_prompt(prompts, body, "prompt_name");
    }
    const struct model_prompt *named = type.data ? model_prompts_find(prompts, type) : NULL;
    *prompt = named ? named : prompts->standard;
    return named || !type.data || find_for_type(prompts, type, prompt) ||
           refuse_prompt(prompts, body, "input_type");
}

bool retrieval_read_activation(const struct fields *body, bool *activates)
{
    return fields_bool(body, "activation", activates) &&
           fields_bool(body, "use_activation", activates);
}
