/* Writes small checkpoints into the test's own folder. */
#pragma once

#include "tests/support/unit.h"

#include <dirent.h>
#include <endian.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/memory.h"
#include "worker/model/parts.h"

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

/* Every part of `config` but `skipped`. */
static inline struct draft draft_model(const struct model_config *config, enum model_part skipped)
{
    struct draft draft = {0};
    for (enum model_part part = 0; part < MODEL_PART_COUNT; part++) {
        struct model_shape shape = model_part_shape(config, part);
        char name[MODEL_PART_NAME_SIZE];
        for (uint32_t layer = 0; layer < model_part_copies(config, part); layer++) {
            if (part != skipped && shape.rows > 0)
                add(&draft, model_part_name(part, layer, name), "BF16", shape,
                    (uint16_t)(1000 * part + layer));
        }
    }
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
