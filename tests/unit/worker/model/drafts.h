/* Writes small checkpoints into the test's own folder. */
#pragma once

#include "tests/support/unit.h"

#include <dirent.h>
#include <endian.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/memory.h"
#include "worker/model/layout.h"

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define FOLDER_TEST(name) cmocka_unit_test_setup(name, enter_empty_folder)

/* A safetensors file in the making. Each 16-bit word holds its index plus the tensor's `start`. */
struct draft {
    struct buffer members;
    struct buffer data;
};

static inline void add(struct draft *draft, const char *name, const char *type,
                       struct model_shape shape, uint16_t start)
{
    size_t begin = draft->data.length;
    size_t words = (size_t)shape.rows * shape.columns * (strcmp(type, "F32") != 0 ? 1 : 2);
    for (uint16_t word = start; words-- > 0; word++)
        buffer_append(&draft->data, (struct str){(char *)&word, sizeof(word)});
    buffer_format(&draft->members,
                  ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%u,%u],\"data_offsets\":[%zu,%zu]}", name,
                  type, shape.rows, shape.columns, begin, draft->data.length);
}

/* A Llama with these sizes in every layer. */
static inline struct model_spec llama(uint32_t vocab_size, uint32_t hidden_size, uint32_t units,
                                      uint32_t layer_count, struct model_attention attention)
{
    struct model_spec spec = {.architecture = "LlamaForCausalLM",
                              .vocab_size = vocab_size,
                              .hidden_size = hidden_size,
                              .layer_count = layer_count,
                              .attentions = {attention}};
    for (uint32_t layer = 0; layer < MODEL_MAX_LAYERS; layer++)
        spec.layers[layer].mlp_units = units;
    return spec;
}

static inline void add_place(struct draft *draft, const struct model_spec *spec,
                             struct model_place place)
{
    char name[MODEL_LABEL_SIZE];
    add(draft, model_place_label(place, name), "BF16", model_shape_of(spec, place),
        (uint16_t)(1000 * place.part + place.layer));
}

/* Every part of `spec` but `skipped`. */
static inline struct draft draft_model(const struct model_spec *spec, enum model_part skipped)
{
    struct draft draft = {0};
    struct model_place place = {0};
    do {
        if (place.part != skipped)
            add_place(&draft, spec, place);
    } while (model_place_next(spec, &place));
    return draft;
}

static inline void save_raw(const char *name, const char *header, struct str data)
{
    uint64_t length = htole64(strlen(header));
    struct buffer file = {0};
    buffer_append(&file, (struct str){(char *)&length, sizeof(length)});
    buffer_append(&file, str_from(header));
    buffer_append(&file, data);
    free(unit_write_file(name, buffer_str(&file)));
    buffer_free(&file);
}

/* Frees the draft. */
static inline void save(const char *name, struct draft draft)
{
    char *header = memory_format("{\"__metadata__\":{}%s}  ", buffer_str(&draft.members).data);
    save_raw(name, header, buffer_str(&draft.data));
    free(header);
    buffer_free(&draft.members);
    buffer_free(&draft.data);
}

static inline int enter_empty_folder(void **fixture)
{
    (void)fixture;
    DIR *folder = chdir(unit_folder()) == 0 ? opendir(".") : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        unlink(entry->d_name);
    return folder ? closedir(folder) : -1;
}
