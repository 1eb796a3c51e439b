/* Passes many one-token streams through a store of 4 MiB, and prints how far the heap grew. */
#include <malloc.h>
#include <stdio.h>

#include "worker/server/stream_store.h"

int main(void)
{
    struct error error;
    struct loop *loop = loop_create(&error);
    if (!loop)
        return 1;
    struct stream_store *store = stream_store_create(loop, 3600000, 4 * MIB);
    size_t before = mallinfo2().arena;
    struct stream_record *running[32] = {0};
    for (uint64_t name = 0; name < 40000; name++) {
        struct stream_record **record = &running[name % COUNT_OF(running)];
        if (*record)
            stream_store_close(store, *record);
        *record = stream_store_open(store, &(struct wire_envelope){.stream = {name, 1}}, store);
        if (!*record || !stream_store_add(store, *record, (struct wire_token){0, 1}))
            return 1;
    }
    printf("%zu\n", mallinfo2().arena - before);
    for (size_t i = 0; i < COUNT_OF(running); i++)
        stream_store_close(store, running[i]);
    stream_store_destroy(store);
    loop_destroy(loop);
    return 0;
}
