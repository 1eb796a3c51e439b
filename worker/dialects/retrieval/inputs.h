/* From the texts of a request to embed, rerank or score, to the prompts that the model pools. */
#pragma once

#include "worker/generation/request.h"

/* One query with many documents asks for far more tokens than its body spells. */
#define INPUTS_MAX_TOKENS (1 << 22)
#define INPUT_NAME_SIZE 32

/* What the request says of all its inputs. */
struct inputs {
    struct request *request;
    const struct fields *body;
    const struct model_prompt *prompt;      /* goes before an input or a query; or NULL */
    struct tokenizer_truncation truncation; /* its limit is SIZE_MAX unless it was asked for */
    size_t prompt_capacity;
    size_t token_count;
};

/* One text's tokens, with no special ones around them. Release `tokens` whatever the result. */
struct input {
    char name[INPUT_NAME_SIZE]; /* for messages, such as "documents[3]" */
    struct token_list tokens;
    size_t prompt_length; /* the tokens of the named prompt, when it is tokenized alone */
    size_t max_tokens;    /* to keep after those; 0 for all */
    bool is_cut_to_fit;   /* it loses its end if the context is short; not as the first of a pair */
};

/* A member that holds one value, or a list of them. */
struct input_list {
    const char *name;
    json_object *value; /* borrowed from the body */
    bool is_list;
    size_t count;
};

bool inputs_start(struct inputs *inputs, struct request *request, const struct fields *body);

/* Finds the first of `names`, which end with NULL, that the body has. It must not be empty. */
bool inputs_find(const struct fields *body, const char *const *names, struct input_list *list);
/* The value at `index`, whose name is written to `input`. */
json_object *inputs_get(const struct input_list *list, size_t index, struct input *input);
/* Of a string, or of an object's `text`; data is NULL for anything else. */
struct str inputs_text(const json_object *value);

/* Tokenizes a text, after `prompt` unless that is NULL. Set the input's name and `max_tokens`. */
bool inputs_tokenize(const struct inputs *inputs, const struct model_prompt *prompt,
                     const json_object *value, struct input *input);
/* Adds a prompt of one input, or of a pair, within the model's special tokens. */
bool inputs_add(struct inputs *inputs, const struct input *first, const struct input *second);
/* Adds a prompt of just this input's tokens. */
bool inputs_add_bare(struct inputs *inputs, const struct input *input);
