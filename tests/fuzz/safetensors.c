/*
 * A safetensors file. Text is easier to mutate than a length, so an input that starts with "{" has
 * parts instead: the header, the data, and optionally an index, which makes the file a shard.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/model/folder.h"
#include "worker/model/reader.h"
#include "worker/model/safetensors.h"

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

static struct model_files files;

static void read_whole(const struct model_tensor *tensor)
{
    struct error error;
    void *bytes = memory_alloc(tensor->bytes + 1, 1);
    bool ok = model_files_read(&files, tensor->file, tensor->offset, bytes, tensor->bytes, &error);
    free(bytes);
    assert(ok);
}

/* Every tensor that the header describes must lie inside the file, whatever its name. */
static void read_file(const char *name)
{
    struct model_safetensors file;
    struct error error = {0};
    if (model_safetensors_open(&file, &files, fuzz_folder(), NULL, name, &error)) {
        json_object_object_foreach (file.header, tensor_name, description) {
            (void)description;
            struct model_tensor tensor;
            if (model_safetensors_tensor(&file, tensor_name, &tensor, &error))
                read_whole(&tensor);
            else
                fuzz_check_error(&error);
        }
    }
    model_safetensors_free(&file);
    model_files_close(&files);
}

/* So must those that are listed, through the index if there is one. */
static void read_parts(void)
{
    struct error error;
    struct model_weights *weights = model_weights_open(fuzz_folder(), NULL, NULL, &files, &error);
    size_t count = 0;
    const struct model_tensor *tensors = weights ? model_weights_list(weights, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        read_whole(&tensors[i]);
    model_weights_free(weights);
    model_files_close(&files);
}

/* A rank reads by the config's shapes, and not by the header's. */
static void read_as_a_rank(void)
{
    static const struct model_spec config = {
        .vocab_size = 2, .hidden_size = 2, .tied_embeddings = true};
    struct error error = {0};
    enum element_type type;
    struct model_sources *sources =
        model_sources_open(fuzz_folder(), &config, model_format_plain, &type, &error);
    if (!sources)
        fuzz_check_error(&error);
    struct model_reader *reader = model_reader_create(sources, &config);
    for (struct model_place place = {0}; sources && place.part <= MODEL_FINAL_NORM; place.part++) {
        struct model_rows rows;
        bool ok = model_reader_rows(reader, place, (struct model_range){0, 2}, &rows, &error);
        assert(ok || strstr(error.message, "tie_word_embeddings"));
    }
    model_reader_destroy(reader);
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
