#include "router/fleet/peers/peer.h"

#include <stdlib.h>

void peers_judge_groups(struct peer **peers, size_t count, peer_order *order,
                        uint64_t (*key)(const struct peer *),
                        void (*judge)(struct peer **group, size_t count, int64_t now_ms),
                        int64_t now_ms)
{
    if (count > 0)
        qsort(peers, count, sizeof(*peers), order);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && key(peers[end]) == key(peers[first]))
            end++;
        if (key(peers[first]) != 0)
            judge(peers + first, end - first, now_ms);
    }
}
