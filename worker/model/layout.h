/*
 * The shapes of a model's parts, and which of their rows and columns each rank of a tensor-parallel
 * group holds.
 *
 * Heads, units and the vocabulary are dealt out in rank order, each to one rank. A rank also holds
 * every KV head (or DeltaNet key head) that its own heads read, so neighbours may share one. Every
 * rank has a slice of every expert. All ranks hold the whole of any other axis.
 */
#pragma once

#include "common/base/error.h"
#include "worker/model/parts.h"

/* Kernels work on panels of 16 rows, and tensor cores on tiles of 16. */
#define MODEL_SHARD_ALIGNMENT 16

struct model_range {
    uint32_t first;
    uint32_t count;
};

/* One rank's share of a model. Rank 0 of 1 is the whole. */
struct model_shard {
    const struct model_spec *spec;
    uint32_t rank;
    uint32_t rank_count; /* has passed model_shard_check() */
};

/* Any rank count works that leaves each rank a head, a unit and a token. */
bool model_shard_check(const struct model_spec *spec, uint32_t rank_count, struct error *error);

/* Units and tokens start on a multiple of MODEL_SHARD_ALIGNMENT, unless there are too few. */
struct model_range model_shard_range(struct model_shard shard, enum model_axis axis,
                                     uint32_t layer);
struct model_range model_shard_rows(struct model_shard shard, struct model_place place);
struct model_range model_shard_columns(struct model_shard shard, struct model_place place);
/* Whether those rows start on a multiple of MODEL_SHARD_ALIGNMENT, whatever the rank count. */
bool model_rows_are_aligned(const struct model_spec *spec, struct model_place place);

/* What one page of the KV cache takes on the rank, or one slot, over all layers of a kind. */
uint64_t model_shard_cache_bytes(struct model_shard shard, enum model_mixer mixer);

/* The model must have the place. */
struct model_shape model_shape_of(const struct model_spec *spec, struct model_place place);

typedef bool model_place_test(const struct model_spec *spec, struct model_place place);
/* All but a tied output head, which takes no memory of its own. */
model_place_test model_place_is_held;
/* What one token is multiplied with: as many experts as it chooses, and no table to look up. */
model_place_test model_place_is_active;
uint64_t model_parameter_count(const struct model_spec *spec, model_place_test *counts);
