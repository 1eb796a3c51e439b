/*
 * NVIDIA's management library, which comes with the driver and is loaded at run time. Any call into
 * it can hang, so only the listener's process makes them. It is safe for threads.
 */
#pragma once

#include "common/base/error.h"
#include "worker/nvml/health.h"

struct nvml;
struct nvml_device;
struct nvml_events;

/* It lasts as long as the process. */
const struct nvml *nvml_open(struct error *error);
/* Of a MIG instance, whose UUID NVML knows by another prefix, it gives the whole card. */
struct nvml_device *nvml_find(const struct nvml *nvml, const char *uuid, const char *pci_address,
                              struct error *error);
struct health_reading nvml_read(const struct nvml *nvml, struct nvml_device *device);

/* NULL if this NVML has no events. */
struct nvml_events *nvml_events_create(const struct nvml *nvml);
/* NVML keeps no Xid from before this call. False if the card gives none. */
bool nvml_events_add(const struct nvml *nvml, struct nvml_events *events,
                     struct nvml_device *device);
/* Blocks until a card has an Xid, and returns that card. */
struct nvml_device *nvml_events_wait(const struct nvml *nvml, struct nvml_events *events,
                                     uint64_t *xid);
