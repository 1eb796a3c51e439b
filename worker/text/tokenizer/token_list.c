#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/tokenizer.h"

void token_list_append(struct token_list *list, int32_t id)
{
    if (list->count == list->capacity)
        list->ids = memory_grow(list->ids, &list->capacity, list->count + 1, sizeof(id));
    list->ids[list->count++] = id;
}

void token_list_extend(struct token_list *list, const struct token_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        token_list_append(list, more->ids[i]);
}

void token_list_free(struct token_list *list)
{
    free(list->ids);
    *list = (struct token_list){0};
}
