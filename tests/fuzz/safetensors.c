/*
 * A safetensors file. Text is easier to mutate than a length, so an input that starts with "{" has
 * parts instead: the header, the data, and optionally an index, which makes the file a shard.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/model/folder.h"
#include "worker/model/weights.h"

static void write_files(struct str input)
{
    struct buffer file = {0};
    struct str index = {0};
    if (str_starts_with(input, STR("{"))) {
        struct str header = fuzz_take_part(&input);
        uint64_t length = header.length;
        buffer_append(&file, (struct str){(const char *)&length, sizeof(length)});
        buffer_append(&file, header);
        buffer_append(&file, fuzz_take_part(&input));
        index = input;
    } else {
        buffer_append(&file, input);
    }
    fuzz_write_file(MODEL_INDEX_FILE, index);
    fuzz_write_file(MODEL_WEIGHTS_FILE, index.length > 0 ? STR("") : buffer_str(&file));
    fuzz_write_file("a.safetensors", index.length > 0 ? buffer_str(&file) : STR(""));
    buffer_free(&file);
}

/* Each part that the header describes must lie inside the file. */
static void read_tensors(const struct model_weights *weights)
{
    struct error error;
    bool ok = true;
    for (enum model_part part = 0; ok && part < MODEL_PART_COUNT; part++) {
        const struct model_tensor *tensor = model_weights_find(weights, part, 0);
        if (!tensor)
            continue;
        void *rows = memory_alloc(tensor->rows, tensor->columns * element_size(tensor->type));
        ok = model_tensor_read(tensor, 0, tensor->rows, rows, &error);
        free(rows);
    }
    assert(ok);
}

void fuzz_one(struct str input)
{
    static const struct model_config config = {
        .vocab_size = 2, .hidden_size = 2, .tied_embeddings = true};
    write_files(input);
    struct error error = {0};
    struct model_weights *weights = model_weights_open(fuzz_folder(), &error);
    enum element_type type;
    if (weights)
        read_tensors(weights);
    if (!weights || !model_weights_check(weights, &config, &type, &error))
        fuzz_check_error(&error);
    model_weights_close(weights);
}
