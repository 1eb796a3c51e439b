#include "worker/text/grammar/library.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/effort.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/text/grammar/compose.h"
#include "worker/text/grammar/limits.h"

#define MAX_GRAMMARS 1024
#define MAX_REFUSALS 1024
#define PONDEROUS_THREADS 32768

struct refusal {
    struct machine_hash hash;
    struct error error;
    struct list link;
};

/* A grammar that one thread is compiling, and that others may wait for. */
struct flight {
    struct machine_hash hash;
    bool is_urgent;
    uint32_t holders;
    _Atomic bool has_ended;
    struct list link;
};

/* One call of grammar_compile(). */
struct compilation {
    struct grammar_library *library;
    const struct grammar_part *root;
    struct machine_hash hash;
    struct grammar *grammar;
    struct error *error;
};

struct grammar_library *grammar_library_create(const struct tokenizer *tokenizer,
                                               uint32_t vocab_size, const int32_t *eos_tokens,
                                               size_t eos_count)
{
    struct grammar_library *library = memory_alloc(1, sizeof(*library));
    vocabulary_init(&library->vocabulary, tokenizer, vocab_size, eos_tokens, eos_count);
    library->secret = random_entropy();
    pthread_mutex_init(&library->lock, NULL);
    list_init(&library->grammars);
    list_init(&library->refusals);
    list_init(&library->flights);
    return library;
}

static size_t bytes_of(const struct grammar *grammar)
{
    const struct program *program = &grammar->program;
    size_t node_bytes = sizeof(*program->nodes) + (program->distances ? sizeof(uint32_t) : 0);
    return sizeof(*grammar) + program->count * node_bytes;
}

static void forget(struct grammar_library *library, struct grammar *grammar)
{
    list_remove(&grammar->link);
    library->grammar_count--;
    library->grammar_bytes -= bytes_of(grammar);
    grammar_release(grammar);
}

void grammar_library_free(struct grammar_library *library)
{
    if (!library)
        return;
    LIST_FOR_EACH (node, &library->grammars)
        forget(library, CONTAINER_OF(node, struct grammar, link));
    LIST_FOR_EACH (node, &library->refusals)
        free(CONTAINER_OF(node, struct refusal, link));
    masks_clear(&library->masks);
    vocabulary_free(&library->vocabulary);
    pthread_mutex_destroy(&library->lock);
    free(library);
}

struct grammar_counts grammar_library_counts(struct grammar_library *library)
{
    pthread_mutex_lock(&library->lock);
    struct grammar_counts counts = library->counts;
    pthread_mutex_unlock(&library->lock);
    counts.bytes = atomic_load(&library->used_bytes);
    return counts;
}

/* The cache. All of this is under the lock. */

static bool is_same(struct machine_hash a, struct machine_hash b)
{
    return a.low == b.low && a.high == b.high;
}

static bool recall_grammar(struct compilation *job)
{
    struct list *grammars = &job->library->grammars;
    for (struct list *node = grammars->previous; node != grammars; node = node->previous) {
        struct grammar *grammar = CONTAINER_OF(node, struct grammar, link);
        if (is_same(grammar->hash, job->hash)) {
            atomic_fetch_add(&grammar->holders, 1);
            list_remove(node);
            list_append(grammars, node);
            job->grammar = grammar;
            return true;
        }
    }
    return false;
}

static bool recall_refusal(const struct compilation *job)
{
    LIST_FOR_EACH (node, &job->library->refusals) {
        const struct refusal *refusal = CONTAINER_OF(node, struct refusal, link);
        if (is_same(refusal->hash, job->hash)) {
            list_remove(node);
            list_append(&job->library->refusals, node);
            *job->error = refusal->error;
            return true;
        }
    }
    return false;
}

static void remember_grammar(struct grammar_library *library, struct grammar *grammar)
{
    atomic_fetch_add(&grammar->holders, 1);
    library->grammar_count++;
    library->grammar_bytes += bytes_of(grammar);
    LIST_FOR_EACH (node, &library->grammars) {
        if (library->grammar_count <= MAX_GRAMMARS && library->grammar_bytes <= GRAMMAR_CACHE_BYTES)
            break;
        forget(library, CONTAINER_OF(node, struct grammar, link));
    }
    list_append(&library->grammars, &grammar->link);
}

/* Refusals have room of their own, so that they push out no grammar. */
static void remember_refusal(const struct compilation *job)
{
    struct grammar_library *library = job->library;
    struct refusal *refusal;
    if (library->refusal_count < MAX_REFUSALS) {
        refusal = memory_alloc(1, sizeof(*refusal));
        library->refusal_count++;
    } else {
        refusal = CONTAINER_OF(library->refusals.next, struct refusal, link);
        list_remove(&refusal->link);
    }
    *refusal = (struct refusal){job->hash, .error = *job->error};
    list_append(&library->refusals, &refusal->link);
}

/* Compiling */

static size_t wide_state_bytes(const struct program *program, struct machine_hash hash)
{
    struct machine machine;
    machine_start(&machine, program, hash);
    size_t at_start = machine.bytes;
    machine_free(&machine);
    size_t at_fork = program_widest_fork(program) * sizeof(struct machine_thread);
    return MAX_OF(at_start, at_fork);
}

static void attempt(void *context)
{
    struct compilation *job = context;
    struct program program;
    if (!compose_program(&program, &job->library->vocabulary, job->root, job->error))
        return;
    struct grammar *grammar = job->grammar = memory_alloc(1, sizeof(*grammar));
    *grammar = (struct grammar){job->library, program, job->hash, .holders = 1};
    grammar->wide_state_bytes = wide_state_bytes(&program, job->hash);
    grammar->is_ponderous =
        grammar->wide_state_bytes > PONDEROUS_THREADS * sizeof(struct machine_thread);
    atomic_fetch_add(&job->library->used_bytes, bytes_of(grammar));
}

/* Even a grammar: a tool's schema may have been passed over, because its compiling was stopped. */
static void discard(void *context)
{
    struct compilation *job = context;
    grammar_release(job->grammar);
    job->grammar = NULL;
}

/* Urgent work follows no other, which may be at the end of a long queue. */
static struct flight *find_flight(const struct compilation *job)
{
    LIST_FOR_EACH (node, &job->library->flights) {
        struct flight *flight = CONTAINER_OF(node, struct flight, link);
        if (is_same(flight->hash, job->hash) && (flight->is_urgent || !effort_is_urgent()))
            return flight;
    }
    return NULL;
}

static void leave_flight(struct flight *flight)
{
    if (--flight->holders == 0)
        free(flight);
}

/* These two let go of the lock meanwhile, and fail if the work is given up. */
static bool lead(struct compilation *job)
{
    struct grammar_library *library = job->library;
    struct flight *flight = memory_alloc(1, sizeof(*flight));
    *flight = (struct flight){job->hash, effort_is_urgent(), .holders = 1};
    list_append(&library->flights, &flight->link);
    pthread_mutex_unlock(&library->lock);
    bool is_done = effort_run_whole(attempt, discard, job);
    pthread_mutex_lock(&library->lock);

    library->counts.compiled += is_done;
    if (job->grammar)
        remember_grammar(library, job->grammar);
    else if (is_done)
        remember_refusal(job);
    list_remove(&flight->link);
    atomic_store(&flight->has_ended, true);
    leave_flight(flight);
    return is_done;
}

static bool follow(struct grammar_library *library, struct flight *flight)
{
    flight->holders++;
    pthread_mutex_unlock(&library->lock);
    bool goes_on = effort_wait_for(&flight->has_ended);
    pthread_mutex_lock(&library->lock);
    leave_flight(flight);
    return goes_on;
}

/* If the one that compiles is given up, one of those that follow it takes over. */
static bool recall_or_compile(struct compilation *job)
{
    while (!recall_grammar(job) && !recall_refusal(job)) {
        struct flight *flight = effort_can_wait() ? find_flight(job) : NULL;
        if (!flight)
            return lead(job);
        if (!follow(job->library, flight))
            return false;
    }
    job->library->counts.recalled++;
    return true;
}

struct grammar *grammar_compile(struct grammar_library *library, const struct grammar_part *root,
                                struct error *error)
{
    if (library->vocabulary.end_count == 0) {
        error_set(error, "structured output needs a model that has an end-of-sequence token");
        return NULL;
    }
    struct buffer description = {0};
    bool is_described = compose_describe(root, &description, error);
    XXH128_hash_t digest =
        XXH3_128bits_withSeed(description.data, description.length, library->secret);
    buffer_free(&description);
    if (!is_described)
        return NULL;

    struct compilation job = {library, root, {digest.low64, digest.high64}, .error = error};
    pthread_mutex_lock(&library->lock);
    if (!library->is_indexed)
        vocabulary_index(&library->vocabulary);
    library->is_indexed = true;
    if (!recall_or_compile(&job))
        error_set(error, "compiling its format was given up");
    pthread_mutex_unlock(&library->lock);
    return job.grammar;
}

bool grammar_has_room(const struct grammar *grammar, size_t count)
{
    return effort_is_urgent() ||
           atomic_load(&grammar->library->used_bytes) <= GRAMMAR_CROWDED_BYTES ||
           bytes_of(grammar) + count * grammar->wide_state_bytes <= GRAMMAR_SMALL_BYTES;
}

bool grammar_check_matcher_count(const struct grammar *grammar, size_t count, struct error *error)
{
    size_t bytes = grammar->wide_state_bytes;
    return count * bytes <= GRAMMAR_MAX_CHOICES_BYTES ||
           error_set(error,
                     "each takes %zu KiB to track this format's alternatives, and the limit is %zu "
                     "MiB in all, or %zu choices",
                     bytes / KIB, GRAMMAR_MAX_CHOICES_BYTES / MIB,
                     GRAMMAR_MAX_CHOICES_BYTES / bytes);
}

void grammar_release(struct grammar *grammar)
{
    if (!grammar || atomic_fetch_sub(&grammar->holders, 1) > 1)
        return;
    atomic_fetch_sub(&grammar->library->used_bytes, bytes_of(grammar));
    program_free(&grammar->program);
    free(grammar);
}
