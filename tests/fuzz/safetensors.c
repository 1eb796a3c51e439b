/*
 * A safetensors file. Text is easier to mutate than a length, so an input that starts with "{" has
 * parts instead: the header, the data, and optionally an index, which makes the file a shard.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/model/folder.h"
#include "worker/model/safetensors.h"
#include "worker/model/sources.h"

#define SHARD_FILE "a.safetensors"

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
    fuzz_write_file(SHARD_FILE, index.length > 0 ? buffer_str(&file) : STR(""));
    buffer_free(&file);
}

static void read_whole(const struct model_tensor *tensor)
{
    struct error error;
    void *rows = memory_alloc(tensor->rows, tensor->columns * element_size(tensor->type));
    bool ok = model_tensor_read(tensor, 0, tensor->rows, rows, &error);
    free(rows);
    assert(ok);
}

/* Every tensor that the header describes must lie inside the file, whatever its name. */
static void read_file(const char *name)
{
    struct model_safetensors file;
    struct error error = {0};
    if (model_safetensors_open(&file, fuzz_folder(), name, &error)) {
        json_object_object_foreach (file.header, tensor_name, description) {
            (void)description;
            struct model_tensor tensor;
            if (model_safetensors_tensor(&file, tensor_name, &tensor, &error))
                read_whole(&tensor);
            else
                fuzz_check_error(&error);
        }
    }
    model_safetensors_close(&file);
}

/* So must those that are found by their part, through the index if there is one. */
static void read_parts(void)
{
    struct error error;
    struct model_weights *weights = model_weights_open(fuzz_folder(), &error);
    for (enum model_part part = 0; weights && part < MODEL_PART_COUNT; part++) {
        const struct model_tensor *tensor = model_weights_find(weights, part, 0);
        if (tensor)
            read_whole(tensor);
    }
    model_weights_close(weights);
}

/* A rank reads by the config's shapes, and not by the header's. */
static void read_as_a_rank(void)
{
    static const struct model_config config = {
        .vocab_size = 2, .hidden_size = 2, .tied_embeddings = true};
    struct error error = {0};
    enum element_type type;
    struct model_sources *sources = model_sources_open(fuzz_folder(), &config, &type, &error);
    if (!sources)
        fuzz_check_error(&error);
    for (enum model_part part = 0; sources && part <= MODEL_FINAL_NORM; part++) {
        struct model_tensor tensor = model_sources_tensor(sources, &config, part, 0);
        read_whole(&tensor);
    }
    model_sources_close(sources);
}

void fuzz_one(struct str input)
{
    write_files(input);
    read_file(MODEL_WEIGHTS_FILE);
    read_file(SHARD_FILE);
    read_parts();
    read_as_a_rank();
}
