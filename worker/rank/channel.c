#include "worker/rank/channel.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PART_ALIGNMENT (64 * KIB) /* the largest page size in use */

struct layout {
    size_t plan;
    size_t results;
    size_t vectors;
    size_t exchange;
    size_t sources;
    size_t size;
};

static struct layout lay_out(const struct rank_setup *setup)
{
    struct layout layout;
    size_t result_bytes = setup->limits.outputs * sizeof(struct plan_result);
    size_t vector_bytes = sizeof(float) * setup->limits.outputs * setup->limits.vector_width;
    layout.plan = ROUND_UP(sizeof(struct channel_header), PART_ALIGNMENT);
    layout.results = layout.plan + ROUND_UP(plan_size(&setup->limits), PART_ALIGNMENT);
    layout.vectors = layout.results + ROUND_UP(result_bytes, PART_ALIGNMENT);
    layout.exchange = layout.vectors + ROUND_UP(vector_bytes, PART_ALIGNMENT);
    layout.sources = layout.exchange + setup->rank_count * BACKEND_EXCHANGE_BYTES_PER_RANK;
    layout.size = layout.sources + MAX_OF(setup->source_bytes, sizeof(struct model_sources));
    return layout;
}

static bool map(struct channel *channel, int fd, const struct rank_setup *setup,
                struct error *error)
{
    struct layout layout = lay_out(setup);
    char *memory = mmap(NULL, layout.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return error_set_errno(error, "cannot map %zu MiB of shared memory", layout.size / MIB);
    *channel = (struct channel){
        .fd = fd,
        .size = layout.size,
        .header = (struct channel_header *)memory,
        .plan = plan_view(memory + layout.plan, &setup->limits),
        .results = (struct plan_result *)(memory + layout.results),
        .vectors = (float *)(memory + layout.vectors),
        .exchange = memory + layout.exchange,
        .sources = (struct model_sources *)(memory + layout.sources),
    };
    return true;
}

bool channel_create(struct channel *channel, const struct rank_setup *setup, struct error *error)
{
    int fd = memfd_create("lockstep-group", MFD_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot create shared memory");
    bool sized = ftruncate(fd, (off_t)lay_out(setup).size) == 0 ||
                 error_set_errno(error, "cannot size shared memory");
    if (!sized || !map(channel, fd, setup, error)) {
        close(fd);
        return false;
    }
    channel->header->setup = *setup;
    return true;
}

bool channel_attach(struct channel *channel, int fd, struct error *error)
{
    struct rank_setup setup;
    if (pread(fd, &setup, sizeof(setup), 0) != sizeof(setup) ||
        lseek(fd, 0, SEEK_END) != (off_t)lay_out(&setup).size)
        return error_set(error, "a rank can only be started by `lockstep worker`");
    return map(channel, fd, &setup, error);
}

void channel_clear_ranks(struct channel *channel)
{
    uint32_t rank_count = channel->header->setup.rank_count;
    size_t exchange_bytes = rank_count * BACKEND_EXCHANGE_BYTES_PER_RANK;
    memset(channel->header->records, 0, rank_count * sizeof(struct rank_record));
    /* Dropping the pages zeroes them without touching those that were never used. */
    if (madvise(channel->exchange, exchange_bytes, MADV_REMOVE) != 0)
        memset(channel->exchange, 0, exchange_bytes);
}

void channel_close(struct channel *channel)
{
    munmap(channel->header, channel->size);
    close(channel->fd);
}
