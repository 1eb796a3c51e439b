/*
 * The child process that talks to NVML. It lives as long as its worker, because NVML tells of an
 * Xid only to those who were listening when it happened.
 *
 * Its arguments are the UUID and the PCI address of each rank's GPU. Over a SOCK_SEQPACKET socket
 * it takes a rank, as a uint32_t, and answers with a reading. It sends the other messages unasked.
 */
#pragma once

#include "common/base/error.h"
#include "worker/nvml/health.h"

enum listener_news {
    LISTENER_HEARS_XIDS,
    LISTENER_XID,
    LISTENER_READING,
    LISTENER_GIVES_UP, /* its last message, whose reading has the problem */
};

struct listener_message {
    enum listener_news news;
    uint32_t rank;
    uint64_t xid;
    struct health_reading reading;
};

/* Returns when it has given up, or the socket has closed. False if the arguments are wrong. */
bool listener_run(int fd, int argument_count, char **arguments);
