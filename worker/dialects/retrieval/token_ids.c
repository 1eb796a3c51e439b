#include "worker/dialects/retrieval/token_ids.h"

/* The ordinary tokens of cl100k_base, which LangChain uses. Its first ones are "!" to "~". */
#define TIKTOKEN_SIZE 100256
#define TIKTOKEN_ASCII 94

#define FOR_LANGCHAIN                                                                              \
    "LangChain's OpenAIEmbeddings sends OpenAI's token ids unless it is made with "                \
    "check_embedding_ctx_length=False"

static bool read_ids(const struct inputs *inputs, const json_object *array, struct input *input)
{
    uint32_t vocab_size = inputs->request->model->config->vocab_size;
    input->tokens.count = input->prompt_length = 0;
    for (size_t i = 0; i < json_count(array); i++) {
        int64_t id;
        if (!json_to_integer(json_object_array_get_idx(array, i), &id))
            return fields_refuse(inputs->body, input->name, "must hold only token ids");
        if (id < 0 || id >= vocab_size)
            return fields_refuse(inputs->body, input->name,
                                 "has the token id %lld, and this model's go from 0 to %u. "
                                 "Send text. " FOR_LANGCHAIN,
                                 (long long)id, vocab_size - 1);
        token_list_append(&input->tokens, (int32_t)id);
    }
    return input->tokens.count > 0 || fields_refuse(inputs->body, input->name, "must not be empty");
}

static bool holds_at(const struct token_list *tokens, size_t start, const struct token_list *part)
{
    for (size_t i = 0; i < part->count; i++) {
        if (tokens->ids[start + i] != part->ids[i])
            return false;
    }
    return true;
}

/* Takes the special tokens off both ends, if they are there. */
static bool remove_frame(struct tokenizer_frame frame, struct token_list *tokens)
{
    size_t frame_length = frame.before->count + frame.after->count;
    if (tokens->count < frame_length || !holds_at(tokens, 0, frame.before) ||
        !holds_at(tokens, tokens->count - frame.after->count, frame.after))
        return false;
    tokens->count -= frame_length;
    memmove(tokens->ids, tokens->ids + frame.before->count, tokens->count * sizeof(*tokens->ids));
    return true;
}

static bool text_gives(const struct tokenizer *tokenizer, struct str text,
                       const struct token_list *tokens, size_t count)
{
    struct token_list again = {0};
    bool is_same = tokenizer_encode(tokenizer, text, false, &again, &(struct error){0}) &&
                   again.count == count && holds_at(tokens, 0, &again);
    token_list_free(&again);
    return is_same;
}

/* Whether their text gives these ids again, as far as an unknown token, which has lost its text. */
static bool come_of_their_text(const struct tokenizer *tokenizer, const struct token_list *tokens)
{
    size_t count = 0;
    while (count < tokens->count && !tokenizer_is_special(tokenizer, tokens->ids[count]))
        count++;
    while (count > 0 &&
           str_trim(tokenizer_token_bytes(tokenizer, tokens->ids[count - 1])).length == 0)
        count--;
    struct buffer text = {0};
    /* SentencePiece's decoder drops a first space, which may have been part of an indent. */
    buffer_append_byte(&text, ' ');
    tokenizer_decode(tokenizer, tokens->ids, count, false, &text);
    bool is_same = text_gives(tokenizer, str_skip(buffer_str(&text), 1), tokens, count) ||
                   text_gives(tokenizer, buffer_str(&text), tokens, count);
    buffer_free(&text);
    return is_same;
}

/* Whether ids that came within this frame cannot well be tiktoken's. */
static bool frame_is_proof(const struct tokenizer *tokenizer, const struct token_list *inner)
{
    struct tokenizer_frame frame = tokenizer_frame_of(tokenizer);
    int32_t first = frame.before->count > 0 ? frame.before->ids[0] : -1;
    int32_t last = frame.after->count > 0 ? frame.after->ids[frame.after->count - 1] : -1;
    if (MAX_OF(first, last) >= TIKTOKEN_SIZE)
        return true;
    if (first < 0 || last < 0)
        return false;
    /* To tiktoken, XLM-RoBERTa's frame is a text that starts with "!" and ends with "#". */
    return MAX_OF(first, last) >= TIKTOKEN_ASCII || come_of_their_text(tokenizer, inner);
}

bool token_ids_add(struct inputs *inputs, const json_object *array, struct input *input)
{
    const struct fields *body = inputs->body;
    const struct tokenizer *tokenizer = inputs->request->model->tokenizer;
    if (inputs->prompt && inputs->prompt != inputs->request->model->prompts.standard)
        return fields_refuse(body, input->name, "must be text, to be given a prompt");
    if (!read_ids(inputs, array, input))
        return false;
    const json_object *adds = json_member(body->object, "add_special_tokens");
    bool was_framed = remove_frame(tokenizer_frame_of(tokenizer), &input->tokens);
    if (!adds && !(was_framed && frame_is_proof(tokenizer, &input->tokens)))
        return fields_refuse(
            body, input->name,
            "holds token ids that may be another tokenizer's. Send text. " FOR_LANGCHAIN
            ". If the ids are this model's, set "
            "`add_special_tokens`: true to put its special tokens around them, "
            "or false to take them as they are");
    return was_framed || json_object_get_boolean(adds) ? inputs_add(inputs, input, NULL)
                                                       : inputs_add_bare(inputs, input);
}
