#include "worker/text/tokenizer/framing.h"

#include "worker/text/tokenizer/settings.h"

struct reader {
    struct tokenizer_framing *framing;
    const struct tokenizer *tokenizer;
    bool has_template;
};

static bool add_id(const struct reader *reader, const json_object *value, struct str name,
                   struct token_list *out, struct error *error)
{
    uint32_t size = tokenizer_size(reader->tokenizer);
    int64_t id;
    if (!json_to_integer(value, &id) || id < 0 || id >= size)
        return error_set(error, "the ids of \"%.*s\" must be from 0 to %u", STR_ARG(name),
                         size - 1);
    token_list_append(out, (int32_t)id);
    return true;
}

static bool read_special(const struct reader *reader, const json_object *settings,
                         const json_object *item, struct token_list *out, struct error *error)
{
    struct str name = json_to_str(json_member(json_member(item, "SpecialToken"), "id"));
    if (!name.data)
        return error_set(error, "\"single\" may hold only special tokens and sequence A");
    const json_object *special = json_member(json_member(settings, "special_tokens"), name.data);
    const json_object *ids = json_member(special, "ids");
    if (!json_object_is_type(ids, json_type_array))
        return error_set(error, "\"special_tokens\" has no ids for \"%s\"", name.data);
    for (size_t i = 0; i < json_count(ids); i++) {
        if (!add_id(reader, json_object_array_get_idx(ids, i), name, out, error))
            return false;
    }
    return true;
}

static bool is_sequence(const json_object *item, const char *name)
{
    return str_is(json_to_str(json_member(json_member(item, "Sequence"), "id")), name);
}

static bool read_single(const struct reader *reader, const json_object *settings,
                        struct error *error)
{
    struct tokenizer_template *single = &reader->framing->single;
    const json_object *items = json_member(settings, "single");
    size_t text_count = 0;
    for (size_t i = 0; i < json_count(items); i++) {
        const json_object *item = json_object_array_get_idx(items, i);
        struct token_list *side = text_count ? &single->after : &single->before;
        if (is_sequence(item, "A"))
            text_count++;
        else if (!read_special(reader, settings, item, side, error))
            return false;
    }
    return text_count == 1 || error_set(error, "\"single\" must hold sequence A once");
}

/*
 * Takes A and then B, with token types that go from 0 to 1 between the two, or stay 0. Most models
 * never see a pair, so another template is no reason to refuse the file.
 */
static bool read_pair(const struct reader *reader, const json_object *settings)
{
    struct tokenizer_framing *framing = reader->framing;
    struct token_list *sides[] = {&framing->pair.before, &framing->pair.between,
                                  &framing->pair.after};
    const json_object *items = json_member(settings, "pair");
    size_t text_count = 0;
    framing->has_types = false;
    for (size_t i = 0; i < json_count(items); i++) {
        const json_object *item = json_object_array_get_idx(items, i);
        const json_object *sequence = json_member(item, "Sequence");
        int64_t type;
        struct error unused;
        if (!json_to_integer(
                json_member(sequence ? sequence : json_member(item, "SpecialToken"), "type_id"),
                &type))
            return false;
        if (type == 1 && text_count == 1 && !framing->has_types) {
            framing->has_types = true;
            framing->between_of_first = framing->pair.between.count;
        }
        if (type != framing->has_types)
            return false;
        if (text_count < 2 && is_sequence(item, text_count ? "B" : "A"))
            text_count++;
        else if (!read_special(reader, settings, item, sides[text_count], &unused))
            return false;
    }
    return text_count == 2;
}

/* Reads [token, id]. What amend.c writes has no id, since the vocabulary was not yet read. */
static bool read_named(const struct reader *reader, const json_object *settings, const char *key,
                       struct token_list *out, struct error *error)
{
    const json_object *entry = json_member(settings, key);
    struct str name = json_to_str(json_count(entry) ? json_object_array_get_idx(entry, 0) : NULL);
    if (!name.data)
        return error_set(error, "\"%s\" must be a token and its id", key);
    if (json_count(entry) > 1)
        return add_id(reader, json_object_array_get_idx(entry, 1), name, out, error);
    int32_t id = tokenizer_find(reader->tokenizer, name);
    token_list_append(out, id);
    return id >= 0 || error_set(error, "\"%.*s\" is not in the vocabulary", STR_ARG(name));
}

/* BERT has one separator between two texts. RoBERTa has two, and no token types. */
static bool read_bert(const struct reader *reader, const json_object *settings, bool is_roberta,
                      struct error *error)
{
    struct tokenizer_framing *framing = reader->framing;
    const struct token_list *separator = &framing->single.after;
    if (!read_named(reader, settings, "cls", &framing->single.before, error) ||
        !read_named(reader, settings, "sep", &framing->single.after, error))
        return false;
    token_list_extend(&framing->pair.before, &framing->single.before);
    token_list_extend(&framing->pair.between, separator);
    if (is_roberta)
        token_list_extend(&framing->pair.between, separator);
    token_list_extend(&framing->pair.after, separator);
    framing->has_types = !is_roberta;
    framing->between_of_first = 1;
    return true;
}

static bool read_step(void *context, struct str type, const json_object *settings,
                      struct error *error)
{
    struct reader *reader = context;
    if (str_is(type, "ByteLevel")) /* changes only offsets */
        return true;
    bool is_roberta = str_is(type, "RobertaProcessing");
    bool is_template = str_is(type, "TemplateProcessing");
    if (!is_template && !is_roberta && !str_is(type, "BertProcessing"))
        return error_set(error, "not supported");
    if (reader->has_template)
        return error_set(error, "a second template is not supported");
    reader->has_template = true;
    if (!is_template)
        return read_bert(reader, settings, is_roberta, error);
    reader->framing->has_pair = read_pair(reader, settings);
    return read_single(reader, settings, error);
}

bool tokenizer_framing_read(struct tokenizer_framing *framing, const json_object *part,
                            const struct tokenizer *tokenizer, struct error *error)
{
    framing->has_pair = framing->has_types = true;
    struct reader reader = {.framing = framing, .tokenizer = tokenizer};
    return tokenizer_settings_steps(part, "processors", read_step, &reader, error);
}

static void free_template(struct tokenizer_template *template)
{
    token_list_free(&template->before);
    token_list_free(&template->between);
    token_list_free(&template->after);
}

void tokenizer_framing_free(struct tokenizer_framing *framing)
{
    free_template(&framing->single);
    free_template(&framing->pair);
}
