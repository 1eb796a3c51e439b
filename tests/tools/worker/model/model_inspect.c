/*
 * model_inspect config FOLDER          the config as JSON
 * model_inspect rope FOLDER POSITION   that row of the rotary table as JSON
 * model_inspect weights FOLDER         the weights' type and hash as JSON
 * model_inspect tensors FOLDER         each part's name, a newline and its bytes
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"
#include "worker/model/digest.h"
#include "worker/model/parts.h"
#include "worker/model/rope.h"

static void print_floats(const float *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        printf("%c%.9g", i ? ',' : '[', (double)values[i]);
    printf("]");
}

static void print_config(const struct model_config *config)
{
    printf("{\"architecture\": \"%s\", \"kv_heads\": %u, \"head_size\": %u, \"max_positions\": %u, "
           "\"norm_epsilon\": %.9g, \"parameters\": %" PRIu64 ", \"windows\": ",
           config->architecture, config->kv_heads, config->head_size, config->max_positions,
           (double)config->norm_epsilon, model_parameter_count(config));
    for (uint32_t layer = 0; layer < config->layer_count; layer++)
        printf("%c%u", layer ? ',' : '[', config->windows[layer]);
    printf("], \"frequencies\": ");
    print_floats(config->rope.frequencies, config->head_size / 2);
    printf("}\n");
}

static bool read_tensors(const struct model_weights *weights, const struct model_config *config,
                         bool print, struct model_digest *digest, struct error *error)
{
    bool ok = true;
    for (enum model_part part = 0; part < MODEL_PART_COUNT; part++) {
        for (uint32_t layer = 0; ok && layer < model_part_copies(config, part); layer++) {
            const struct model_tensor *tensor = model_weights_find(weights, part, layer);
            if (!tensor)
                continue;
            char name[MODEL_PART_NAME_SIZE];
            size_t row_bytes = tensor->columns * element_size(tensor->type);
            char *rows = memory_alloc(tensor->rows, row_bytes);
            ok = model_tensor_read(tensor, 0, tensor->rows, rows, error);
            model_digest_add(
                digest, config, 0, 1,
                &(struct model_rows){part, layer, tensor->type, {0, tensor->rows}, rows});
            if (print) {
                printf("%s\n", model_part_name(part, layer, name));
                fwrite(rows, row_bytes, tensor->rows, stdout);
            }
            free(rows);
        }
    }
    return ok;
}

static bool print_weights(const char *folder, const struct model_config *config, bool tensors,
                          struct error *error)
{
    struct model_weights *weights = model_weights_open(folder, error);
    enum element_type type;
    struct model_digest digest = {0};
    bool ok = weights && model_weights_check(weights, config, &type, error) &&
              read_tensors(weights, config, tensors, &digest, error);
    if (ok && !tensors)
        printf("{\"type\": \"%s\", \"hash\": %" PRIu64 "}\n", element_name(type), digest.all);
    model_weights_close(weights);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    struct model_config config;
    struct error error;
    bool ok = model_config_load(argv[2], &config, &error);
    if (ok && !strcmp(argv[1], "config")) {
        print_config(&config);
    } else if (ok && !strcmp(argv[1], "rope") && argc == 4) {
        float row[MODEL_MAX_HEAD_SIZE];
        model_rope_fill(&config, (uint32_t)strtoul(argv[3], NULL, 10), 1, row);
        print_floats(row, config.head_size);
    } else if (ok) {
        ok = print_weights(argv[2], &config, !strcmp(argv[1], "tensors"), &error);
    }
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    return ok ? 0 : 3;
}
