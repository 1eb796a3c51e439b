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
#include "worker/model/config.h"
#include "worker/model/digest.h"
#include "worker/model/rope.h"

static void print_floats(const float *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        printf("%c%.9g", i ? ',' : '[', (double)values[i]);
    printf("]");
}

static void print_config(const struct model_spec *config)
{
    const struct model_attention *full = &config->attentions[MODEL_FULL_ATTENTION];
    printf("{\"architecture\": \"%s\", \"kv_heads\": %u, \"head_size\": %u, \"max_positions\": %u, "
           "\"norm_epsilon\": %.9g, \"parameters\": %" PRIu64 ", \"windows\": ",
           config->architecture, full->kv_heads, full->head_size, config->max_positions,
           (double)config->norm_epsilon, model_parameter_count(config, model_place_is_held));
    for (uint32_t layer = 0; layer < config->layer_count; layer++)
        printf("%c%u", layer ? ',' : '[',
               model_attention_of(config, layer) ? model_attention_of(config, layer)->window : 0);
    printf("], \"frequencies\": ");
    print_floats(full->rope.frequencies, full->rope.turned_pairs);
    printf("}\n");
}

static bool read_tensors(const struct model_sources *sources, const struct model_spec *config,
                         bool print, struct model_digest *digest, struct error *error)
{
    struct model_reader *reader = model_reader_create(sources, config);
    struct model_shard all = {config, 0, 1};
    struct model_place place = {0};
    bool ok;
    do {
        struct model_shape shape = model_shape_of(config, place);
        struct model_rows rows;
        ok = model_reader_rows(reader, place, (struct model_range){0, shape.rows}, &rows, error);
        if (ok)
            model_digest_add_rows(digest, all, place, model_form_of(sources, config, place), &rows);
        if (ok && print) {
            char name[MODEL_LABEL_SIZE];
            printf("%s\n", model_place_label(place, name));
            fwrite(rows.values, shape.columns * element_size(rows.type), shape.rows, stdout);
        }
    } while (ok && model_place_next(config, &place));
    model_reader_destroy(reader);
    return ok;
}

static bool print_weights(const char *folder, const struct model_spec *config, bool tensors,
                          struct error *error)
{
    enum element_type type;
    struct model_sources *sources =
        model_sources_open(folder, config, model_format_plain, &type, error);
    struct model_digest digest = {0};
    bool ok = sources && read_tensors(sources, config, tensors, &digest, error);
    if (ok && !tensors)
        printf("{\"type\": \"%s\", \"hash\": %" PRIu64 "}\n", element_name(type), digest.all);
    model_sources_close(sources);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    struct model_spec config;
    struct error error;
    bool ok = model_config_load(argv[2], &(struct model_overrides){0}, &config, &error);
    if (ok && !strcmp(argv[1], "config")) {
        print_config(&config);
    } else if (ok && !strcmp(argv[1], "rope") && argc == 4) {
        float row[MODEL_MAX_HEAD_SIZE];
        const struct model_rope *rope = &config.attentions[MODEL_FULL_ATTENTION].rope;
        rotation_fill(model_rope_rotation(rope), (uint32_t)strtoul(argv[3], NULL, 10), row);
        print_floats(row, 2 * rope->turned_pairs);
    } else if (ok) {
        ok = print_weights(argv[2], &config, !strcmp(argv[1], "tensors"), &error);
    }
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    return ok ? 0 : 3;
}
