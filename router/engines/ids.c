#include "router/engines/ids.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "router/request/skim.h"

void foreign_ids_add(struct foreign_ids *ids, uint32_t id)
{
    size_t block = ids->count / FOREIGN_BLOCK_IDS;
    if (block == ids->block_count) {
        ids->blocks =
            memory_grow(ids->blocks, &ids->block_capacity, block + 1, sizeof(*ids->blocks));
        ids->blocks[ids->block_count++] = memory_alloc(FOREIGN_BLOCK_IDS, sizeof(id));
    }
    ids->blocks[block][ids->count++ % FOREIGN_BLOCK_IDS] = id;
}

bool foreign_ids_read(struct foreign_ids *ids, struct str list)
{
    struct str rest = router_skim_inside(list, '[');
    for (struct str value; (value = router_skim_value(&rest)).length > 0;) {
        uint32_t id;
        if (!router_skim_count(value, &id))
            return false;
        foreign_ids_add(ids, id);
    }
    return str_is(rest, "]");
}

void foreign_ids_write(struct buffer *out, const struct foreign_ids *ids, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++)
        buffer_format(out, "%s%u", str_ends_with(buffer_str(out), STR("[")) ? "" : ",",
                      foreign_ids_at(ids, i));
}

void foreign_ids_free(struct foreign_ids *ids)
{
    for (size_t i = 0; i < ids->block_count; i++)
        free(ids->blocks[i]);
    free(ids->blocks);
    *ids = (struct foreign_ids){0};
}
