#include "worker/model/names.h"

#include "common/base/str.h"
#include "worker/model/layout.h"

size_t model_names_of(const struct model_spec *spec, struct model_place place,
                      struct model_name names[MODEL_MAX_NAMES])
{
    uint32_t rows = model_shape_of(spec, place).rows;
    names[0] = (struct model_name){.stored_rows = rows, .run = rows, .stride = rows};
    model_place_label(place, names[0].text);
    return 1;
}

bool model_name_is_spare(const struct model_spec *spec, const char *name)
{
    (void)spec;
    /* Older checkpoints store these, which follow from the config. */
    return str_ends_with(str_from(name), STR(".rotary_emb.inv_freq"));
}
