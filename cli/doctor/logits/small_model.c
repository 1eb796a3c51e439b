#include "cli/doctor/logits/small_model.h"

#include <endian.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/model/config.h"
#include "worker/model/folder.h"
#include "worker/model/layout.h"

/*
 * The vocabulary and the MLP fill no whole number of tiles, and a GPU's sampler needs more than one
 * block for the vocabulary.
 */
static const char config_text[] =
    "{\"model_type\":\"qwen3\",\"dtype\":\"bfloat16\",\"vocab_size\":3001,\"hidden_size\":256,"
    "\"intermediate_size\":328,\"num_hidden_layers\":2,\"num_attention_heads\":4,"
    "\"num_key_value_heads\":2,\"head_dim\":128,\"attention_bias\":true,"
    "\"max_position_embeddings\":192,\"rope_theta\":10000,"
    "\"use_sliding_window\":true,\"sliding_window\":37,\"max_window_layers\":1}";

/* Weights are drawn evenly from mean - reach to mean + reach. */
struct spread {
    double mean;
    double reach;
};

/* Large enough that attention is sharp and the logits are peaked, so that a fault shows in them. */
static struct spread spread_of(enum model_part part, struct model_shape shape)
{
    switch (part) {
    case MODEL_EMBEDDING:
        return (struct spread){0, 2};
    case MODEL_OUTPUT_HEAD:
        return (struct spread){0, 5 / sqrt(shape.columns)};
    case MODEL_QUERY_NORM:
        return (struct spread){2, 1};
    case MODEL_KEY_NORM:
    case MODEL_MIXER_NORM:
    case MODEL_FEED_NORM:
    case MODEL_FINAL_NORM:
        return (struct spread){1, 0.5};
    default:
        return (struct spread){0, model_part_is_matrix(part) ? 2 / sqrt(shape.columns) : 0.5};
    }
}

static void append_values(struct buffer *data, size_t count, struct spread spread)
{
    uint64_t key = data->length;
    size_t size = element_size(ELEMENT_BF16);
    char *values = buffer_extend(data, count * size);
    for (size_t i = 0; i < count; i++) {
        double unit = random_unit(random_at(key, i));
        float value = (float)(spread.mean + spread.reach * (2 * unit - 1));
        element_convert(values + i * size, ELEMENT_BF16, &value, ELEMENT_F32, 1);
    }
}

static void make_safetensors(const struct model_spec *config, struct buffer *file)
{
    struct buffer header = {0};
    struct buffer data = {0};
    struct model_place place = {0};
    do {
        struct model_shape shape = model_shape_of(config, place);
        char name[MODEL_LABEL_SIZE];
        size_t start = data.length;
        append_values(&data, (size_t)shape.rows * shape.columns, spread_of(place.part, shape));
        buffer_format(&header,
                      "%c\"%s\":{\"dtype\":\"BF16\",\"shape\":[%u,%u],\"data_offsets\":[%zu,%zu]}",
                      start == 0 ? '{' : ',', model_place_label(place, name), shape.rows,
                      shape.columns, start, data.length);
    } while (model_place_next(config, &place));
    buffer_append_byte(&header, '}');
    uint64_t length = htole64(header.length);
    buffer_append(file, (struct str){(const char *)&length, sizeof(length)});
    buffer_append(file, buffer_str(&header));
    buffer_append(file, buffer_str(&data));
    buffer_free(&header);
    buffer_free(&data);
}

static bool write_file(const char *folder, const char *name, struct str content,
                       struct error *error)
{
    char *path = memory_format("%s/%s", folder, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok =
        (fd >= 0 && file_write_all(fd, content)) || error_set_errno(error, "cannot write %s", path);
    if (fd >= 0)
        close(fd);
    free(path);
    return ok;
}

static bool write_files(const char *folder, struct error *error)
{
    struct model_spec config;
    if (!write_file(folder, MODEL_CONFIG_FILE, str_from(config_text), error) ||
        !model_config_load(folder, &config, error))
        return false;
    struct buffer weights = {0};
    make_safetensors(&config, &weights);
    bool ok = write_file(folder, MODEL_WEIGHTS_FILE, buffer_str(&weights), error);
    buffer_free(&weights);
    return ok;
}

char *small_model_write(struct error *error)
{
    /* A container whose root file system is read-only still has the last. */
    const char *const parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < COUNT_OF(parents); i++) {
        if (!parents[i] || parents[i][0] == '\0')
            continue;
        char *folder = memory_format("%s/lockstep-doctor-XXXXXX", parents[i]);
        if (!mkdtemp(folder)) {
            error_set_errno(error, "cannot make a folder in %s", parents[i]);
            free(folder);
        } else if (!write_files(folder, error)) {
            small_model_remove(folder);
        } else {
            return folder;
        }
    }
    error_prefix(error, "there is no temporary folder with room for a small model; set TMPDIR");
    return NULL;
}

void small_model_remove(char *folder)
{
    const char *const names[] = {MODEL_CONFIG_FILE, MODEL_WEIGHTS_FILE};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = memory_format("%s/%s", folder, names[i]);
        unlink(path);
        free(path);
    }
    rmdir(folder);
    free(folder);
}
