/* What a loaded tokenizer is made of, in the order that a text meets the parts. */
#pragma once

#include "worker/text/tokenizer/added.h"
#include "worker/text/tokenizer/decoder.h"
#include "worker/text/tokenizer/framing.h"
#include "worker/text/tokenizer/model.h"
#include "worker/text/tokenizer/splitter.h"

/* What one id decodes to. It is all zero for an id that has no token. */
struct tokenizer_entry {
    struct str spelling;
    struct str content;          /* of an added token: its spelling before normalizing */
    struct tokenizer_span bytes; /* in the tokenizer's `bytes` */
    bool is_special;
    bool is_byte; /* a fallback such as <0x0A> */
};

struct tokenizer {
    struct tokenizer_added added;
    struct tokenizer_normalizer normalizer;
    struct tokenizer_splitter splitter;
    struct tokenizer_model model;
    struct tokenizer_framing framing;
    struct tokenizer_decoder decoder;

    struct tokenizer_entry *entries; /* by id */
    uint32_t size;
    struct buffer bytes;
    uint64_t hash;
};
