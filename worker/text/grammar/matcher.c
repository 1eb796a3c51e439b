/*
 * A mask that the library does not have is made by walking the vocabulary's tries through the
 * machine, and skipping all the tokens under a byte that kills it. The walk can pause at any node.
 *
 * Where items must not repeat, what is allowed also depends on the answer so far, which is no part
 * of the machine's state. A second walk, the sifting, then takes tokens out of the library's mask.
 * It needs to try only a few: see distinct_is_safe().
 */
#include <assert.h>
#include <stdlib.h>

#include "common/base/effort.h"
#include "common/base/memory.h"
#include "worker/text/grammar/distinct.h"
#include "worker/text/grammar/library.h"
#include "worker/text/grammar/limits.h"

/* What a machine may hold that it no longer needs, between tokens and during a walk. */
#define RESTING_SLACK_BYTES (128 * KIB)
#define WALKING_SLACK_BYTES (2 * MIB)
#define LOOKUP_WORK 20
#define WORK_PER_CHECK 1000
#define PONDEROUS_WORK (2000 * GRAMMAR_WORK_PER_US)

struct walk {
    uint32_t *words;
    uint32_t *path;                /* the state before each byte of the token in hand */
    struct distinct_place *places; /* the same, in a sifting */
    const struct vocabulary_trie *trie;
    uint32_t node;
};

struct grammar_matcher {
    struct grammar *grammar;
    const struct vocabulary *vocabulary;
    struct machine machine;
    size_t kept_bytes; /* what the machine held when it was last cleared out */
    size_t most_at_rest;
    size_t most_in_walk;
    size_t choice_count;
    size_t counted_bytes; /* its part of the library's `used_bytes` */
    bool was_crowded_out;
    int64_t mask_work; /* on the next token's mask, so far */
    uint32_t state;
    bool has_ended;    /* with an end token, which is all that may follow */
    struct str unread; /* of the last token */
    struct walk walk;  /* zeroed unless one is under way */
    struct shared_mask *unsifted;
    struct shared_mask *mask;
    struct distinct distinct;
    struct distinct_place place;
};

static void end_walk(struct walk *walk)
{
    free(walk->words);
    free(walk->path);
    free(walk->places);
    *walk = (struct walk){0};
}

static void clear_out(struct grammar_matcher *matcher, uint32_t *states, size_t count)
{
    machine_keep_only(&matcher->machine, states, count);
    matcher->kept_bytes = matcher->machine.bytes;
}

static void limit_memory(struct grammar_matcher *matcher, size_t slack, uint32_t *states,
                         size_t count)
{
    if (matcher->machine.bytes > 2 * matcher->kept_bytes + slack)
        clear_out(matcher, states, count);
}

static void rest(struct grammar_matcher *matcher)
{
    limit_memory(matcher, RESTING_SLACK_BYTES, &matcher->state, 1);
    if (matcher->kept_bytes <= matcher->most_at_rest)
        return;
    /* That figure may include the states of a walk. */
    clear_out(matcher, &matcher->state, 1);
    if (matcher->kept_bytes > matcher->most_at_rest)
        matcher->state = MACHINE_DEAD;
}

static void count_bytes(struct grammar_matcher *matcher, size_t bytes)
{
    atomic_fetch_add(&matcher->grammar->library->used_bytes, bytes - matcher->counted_bytes);
    matcher->counted_bytes = bytes;
}

static void count_memory(struct grammar_matcher *matcher)
{
    count_bytes(matcher, matcher->machine.bytes + distinct_bytes(&matcher->place));
}

/* Tokens */

static void take_token(struct grammar_matcher *matcher, int32_t token)
{
    struct machine *machine = &matcher->machine;
    enum vocabulary_role role = vocabulary_role(matcher->vocabulary, token);
    matcher->has_ended =
        role == VOCABULARY_END && (matcher->has_ended || machine->sets[matcher->state].accepts);
    if (role == VOCABULARY_TEXT)
        matcher->unread = tokenizer_token_bytes(matcher->vocabulary->tokenizer, token);
    else if (role == VOCABULARY_SPECIAL)
        matcher->state =
            machine_take_symbol(machine, matcher->state, PROGRAM_FIRST_TOKEN + (uint32_t)token);
    else
        matcher->state = MACHINE_DEAD;
}

static uint32_t take_distinct_byte(struct grammar_matcher *matcher, uint8_t byte)
{
    struct distinct_place *place = &matcher->place;
    uint32_t state = distinct_take_byte(&matcher->distinct, place, matcher->state, byte);
    if (place->level.number == 0)
        *place = (struct distinct_place){0};
    return distinct_bytes(place) <= matcher->most_at_rest ? state : MACHINE_DEAD;
}

/* Like walk_trie(), it goes on until the machine's work reaches `limit`. */
static bool read_bytes(struct grammar_matcher *matcher, int64_t limit)
{
    struct machine *machine = &matcher->machine;
    for (; matcher->unread.length > 0; matcher->unread = str_skip(matcher->unread, 1)) {
        if (machine->work++ >= limit)
            return false;
        uint8_t byte = (uint8_t)*matcher->unread.data;
        matcher->state = matcher->grammar->program.has_distinct
                             ? take_distinct_byte(matcher, byte)
                             : machine_take_byte(machine, matcher->state, byte);
        rest(matcher);
    }
    return true;
}

static bool replay(struct grammar_matcher *matcher, const int32_t *tokens, size_t count,
                   struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!effort_check())
            return error_set(error, "replaying it was given up");
        take_token(matcher, tokens[i]);
        if (!read_bytes(matcher, GRAMMAR_MAX_REPLAY_WORK))
            return error_set(error, "its grammar is too complex to replay %zu tokens", count);
        /* If there is a way on from the last token, there was one from each before it. */
        if (i + 1 == count &&
            !distinct_can_finish(&matcher->distinct, &matcher->place, matcher->state))
            matcher->state = MACHINE_DEAD;
        if (matcher->state == MACHINE_DEAD && !matcher->has_ended)
            return error_set(error, "its token %zu does not fit the format that was asked for", i);
    }
    return true;
}

struct grammar_matcher *grammar_matcher_create(struct grammar *grammar, size_t choice_count,
                                               const int32_t *tokens, size_t token_count,
                                               struct error *error)
{
    struct grammar_matcher *matcher = memory_alloc(1, sizeof(*matcher));
    atomic_fetch_add(&grammar->holders, 1);
    atomic_fetch_add(&grammar->library->matcher_count, 1);
    matcher->grammar = grammar;
    matcher->choice_count = choice_count;
    matcher->most_in_walk =
        MIN_OF(GRAMMAR_MAX_WALK_BYTES, GRAMMAR_MAX_REQUEST_BYTES / choice_count);
    matcher->most_at_rest = MIN_OF(GRAMMAR_MAX_STATE_BYTES, matcher->most_in_walk);
    matcher->vocabulary = &grammar->library->vocabulary;
    matcher->state = machine_start(&matcher->machine, &grammar->program, grammar->hash);
    matcher->distinct = (struct distinct){&matcher->machine, .seed = grammar->hash.high};
    /* A wide start is costly, and each choice has one. */
    for (int64_t work = matcher->machine.work; work > 0 && effort_check();)
        work -= WORK_PER_CHECK;
    if (replay(matcher, tokens, token_count, error)) {
        count_memory(matcher);
        return matcher;
    }
    error_prefix(error, "the answer cannot be resumed");
    grammar_matcher_free(matcher);
    return NULL;
}

void grammar_matcher_free(struct grammar_matcher *matcher)
{
    if (!matcher)
        return;
    masks_release(matcher->mask);
    masks_release(matcher->unsifted);
    end_walk(&matcher->walk);
    distinct_free(&matcher->distinct);
    machine_free(&matcher->machine);
    count_bytes(matcher, 0);
    atomic_fetch_sub(&matcher->grammar->library->matcher_count, 1);
    grammar_release(matcher->grammar);
    free(matcher);
}

void grammar_matcher_advance(struct grammar_matcher *matcher, int32_t token)
{
    assert(matcher->mask && grammar_mask_allows(&matcher->mask->mask, token));
    masks_release(matcher->mask);
    matcher->mask = NULL;
    take_token(matcher, token);
}

/* Masks */

static bool is_walk_too_large(const struct grammar_matcher *matcher)
{
    return matcher->machine.has_overrun ||
           (matcher->walk.path && matcher->kept_bytes > matcher->most_in_walk);
}

/* What the walk has found so far is no mask, so none of it is kept. */
static void give_up(struct grammar_matcher *matcher)
{
    end_walk(&matcher->walk);
    masks_release(matcher->unsifted);
    matcher->unsifted = NULL;
    matcher->machine.has_overrun = false;
    matcher->state = MACHINE_DEAD;
    clear_out(matcher, &matcher->state, 1);
}

/* Allows all that needs no trie. */
static void start_walk(struct grammar_matcher *matcher)
{
    const struct vocabulary *vocabulary = matcher->vocabulary;
    struct machine *machine = &matcher->machine;
    const struct machine_set *state = &machine->sets[matcher->state];
    struct walk *walk = &matcher->walk;
    *walk = (struct walk){
        .words = memory_alloc(vocabulary->word_count, sizeof(*walk->words)),
        .path = memory_alloc(vocabulary->longest + 1, sizeof(*walk->path)),
        .trie = state->takes_plain ? &vocabulary->others : &vocabulary->plain,
    };
    walk->path[0] = matcher->state;
    if (state->takes_plain)
        memcpy(walk->words, vocabulary->plain_mask, vocabulary->word_count * sizeof(*walk->words));
    for (size_t i = 0; (state->accepts || matcher->has_ended) && i < vocabulary->end_count; i++)
        vocabulary_allow(walk->words, vocabulary->end_tokens[i]);
    for (uint32_t i = 0; i < state->thread_count; i++) {
        uint32_t symbol = machine->nodes[machine->threads.at[state->first_thread + i].node].low;
        if (symbol >= PROGRAM_FIRST_TOKEN)
            vocabulary_allow(walk->words, (int32_t)(symbol - PROGRAM_FIRST_TOKEN));
    }
    machine->work += state->thread_count + vocabulary->word_count / 2;
}

static bool walk_trie(struct grammar_matcher *matcher, int64_t limit)
{
    struct machine *machine = &matcher->machine;
    struct walk *walk = &matcher->walk;
    while (walk->node < walk->trie->count) {
        if (machine->work++ >= limit || is_walk_too_large(matcher))
            return false;
        struct vocabulary_node node = walk->trie->nodes[walk->node];
        limit_memory(matcher, WALKING_SLACK_BYTES, walk->path, node.depth + 1);
        uint32_t state = machine_take_byte(machine, walk->path[node.depth], node.byte);
        walk->path[node.depth + 1] = state;
        walk->node = state == MACHINE_DEAD ? node.after : walk->node + 1;
        if (state != MACHINE_DEAD && node.token >= 0)
            vocabulary_allow(walk->words, node.token);
    }
    return !machine->has_overrun;
}

/* Finds or makes the mask of the machine's state. */
static bool prepare_unsifted(struct grammar_matcher *matcher, int64_t limit)
{
    const struct vocabulary *vocabulary = matcher->vocabulary;
    struct masks *masks = &matcher->grammar->library->masks;
    struct walk *walk = &matcher->walk;
    /* Even in mid-walk: another answer with the same grammar may have got there first. */
    struct machine_hash state = matcher->machine.sets[matcher->state].hash;
    state.low += matcher->has_ended; /* or it would pass for one that died */
    matcher->machine.work += LOOKUP_WORK;
    matcher->unsifted = masks_find(masks, state);
    if (!matcher->unsifted && !walk->words)
        start_walk(matcher);
    while (!matcher->unsifted) {
        bool is_done = walk_trie(matcher, limit);
        matcher->state = walk->path[0];
        if (!is_done)
            return false;
        if (walk->trie == &vocabulary->others)
            matcher->unsifted = masks_add(masks, state, walk->words, vocabulary->word_count);
        walk->trie = &vocabulary->others;
        walk->node = 0;
    }
    end_walk(walk);
    return true;
}

/* Sifting */

/* Takes out the tokens at and below the walk's node. The words are copied for the first of them. */
static void forbid_branch(struct grammar_matcher *matcher)
{
    const struct grammar_mask *unsifted = &matcher->unsifted->mask;
    struct walk *walk = &matcher->walk;
    for (uint32_t i = walk->node; i < walk->trie->nodes[walk->node].after; i++) {
        int32_t token = walk->trie->nodes[i].token;
        matcher->machine.work++;
        if (token < 0 || !grammar_mask_allows(unsifted, token))
            continue;
        if (!walk->words) {
            walk->words = memory_copy(unsifted->words, unsifted->word_count * sizeof(*walk->words));
            matcher->machine.work += unsifted->word_count;
        }
        walk->words[token / 32] &= ~(1u << token % 32);
    }
}

/* Returns whether the nodes below this one need trying too. */
static bool sift_node(struct grammar_matcher *matcher, struct vocabulary_node node)
{
    struct walk *walk = &matcher->walk;
    const struct distinct_place *before = &walk->places[node.depth];
    if (distinct_is_safe(before) &&
        (!node.leads_to_comma ||
         (distinct_is_in_string(before) && walk->trie == &matcher->vocabulary->plain)))
        return false;
    limit_memory(matcher, WALKING_SLACK_BYTES, walk->path, node.depth + 1);
    if (machine_take_byte(&matcher->machine, walk->path[node.depth], node.byte) == MACHINE_DEAD)
        return false;

    struct distinct_place *place = &walk->places[node.depth + 1];
    *place = *before;
    uint32_t state =
        distinct_take_byte(&matcher->distinct, place, walk->path[node.depth], node.byte);
    walk->path[node.depth + 1] = state;
    if (state != MACHINE_DEAD && distinct_can_finish(&matcher->distinct, place, state))
        return true;
    forbid_branch(matcher);
    return false;
}

static bool sift(struct grammar_matcher *matcher, int64_t limit)
{
    const struct vocabulary *vocabulary = matcher->vocabulary;
    struct walk *walk = &matcher->walk;
    if (!walk->path) {
        walk->path = memory_alloc(vocabulary->longest + 1, sizeof(*walk->path));
        walk->places = memory_resize(NULL, vocabulary->longest + 1, sizeof(*walk->places));
        walk->trie = &vocabulary->plain;
        walk->path[0] = matcher->state;
        walk->places[0] = matcher->place;
    }
    while (walk->node < walk->trie->count || walk->trie == &vocabulary->plain) {
        if (walk->node == walk->trie->count) {
            walk->trie = &vocabulary->others;
            walk->node = 0;
            continue;
        }
        if (matcher->machine.work++ >= limit || is_walk_too_large(matcher))
            return false;
        struct vocabulary_node node = walk->trie->nodes[walk->node];
        walk->node = sift_node(matcher, node) ? walk->node + 1 : node.after;
        matcher->state = walk->path[0];
    }
    if (walk->words) {
        masks_release(matcher->unsifted);
        matcher->unsifted = masks_make(walk->words, vocabulary->word_count);
    }
    end_walk(walk);
    return true;
}

static bool prepare(struct grammar_matcher *matcher, int64_t limit)
{
    if (!read_bytes(matcher, limit) || !(matcher->unsifted || prepare_unsifted(matcher, limit)) ||
        (matcher->grammar->program.has_distinct && !sift(matcher, limit)) ||
        matcher->machine.has_overrun)
        return false;
    matcher->mask = matcher->unsifted;
    matcher->unsifted = NULL;
    limit_memory(matcher, RESTING_SLACK_BYTES, &matcher->state, 1);
    return true;
}

static bool takes_others_memory(const struct grammar_matcher *matcher)
{
    struct grammar_library *library = matcher->grammar->library;
    size_t share = GRAMMAR_FULL_BYTES / atomic_load(&library->matcher_count);
    return atomic_load(&library->used_bytes) > GRAMMAR_FULL_BYTES &&
           matcher->kept_bytes > MAX_OF(share, GRAMMAR_SMALL_BYTES);
}

/* The debt is the grammar's, or each choice of a request could overrun in turn. */
bool grammar_matcher_prepare(struct grammar_matcher *matcher, int64_t *work)
{
    struct grammar *grammar = matcher->grammar;
    int64_t payment = MIN_OF(grammar->debt, MAX_OF(*work, 0));
    grammar->debt -= payment;
    *work -= payment;
    if (matcher->mask || *work <= 0)
        return matcher->mask != NULL;

    int64_t limit = MIN_OF(*work, GRAMMAR_MAX_MASK_WORK - matcher->mask_work);
    matcher->machine.work = 0;
    matcher->was_crowded_out |= takes_others_memory(matcher);
    bool is_prepared = !matcher->was_crowded_out && prepare(matcher, limit);
    matcher->mask_work += matcher->machine.work;
    if (!is_prepared && (matcher->was_crowded_out || is_walk_too_large(matcher) ||
                         matcher->mask_work >= GRAMMAR_MAX_MASK_WORK)) {
        give_up(matcher);
        is_prepared = prepare(matcher, INT64_MAX);
    }
    if (is_prepared)
        matcher->mask_work = 0;
    count_memory(matcher);
    *work -= matcher->machine.work;
    grammar->debt = MAX_OF(-*work, 0);
    grammar->is_ponderous |= grammar->debt > PONDEROUS_WORK;
    return is_prepared;
}

bool grammar_matcher_is_ponderous(const struct grammar_matcher *matcher)
{
    return matcher->grammar->is_ponderous;
}

size_t grammar_matcher_choice_count(const struct grammar_matcher *matcher)
{
    return matcher->choice_count;
}

bool grammar_matcher_was_crowded_out(const struct grammar_matcher *matcher)
{
    return matcher->was_crowded_out;
}

bool grammar_matcher_can_wait_for(const struct grammar_matcher *matcher,
                                  const struct grammar_matcher *other)
{
    if (!other->walk.path || other->unsifted || matcher->unsifted || matcher->unread.length > 0)
        return false;
    struct machine_hash needed = matcher->machine.sets[matcher->state].hash;
    struct machine_hash made = other->machine.sets[other->state].hash;
    return needed.low == made.low && needed.high == made.high;
}

const struct grammar_mask *grammar_matcher_mask(const struct grammar_matcher *matcher)
{
    return matcher->mask ? &matcher->mask->mask : NULL;
}
