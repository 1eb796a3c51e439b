#include "worker/text/grammar/library.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/text/grammar/compose.h"
#include "worker/text/grammar/limits.h"

#define MAX_GRAMMARS 1024

struct grammar_library *grammar_library_create(const struct tokenizer *tokenizer,
                                               uint32_t vocab_size, const int32_t *eos_tokens,
                                               size_t eos_count)
{
    struct grammar_library *library = memory_alloc(1, sizeof(*library));
    vocabulary_init(&library->vocabulary, tokenizer, vocab_size, eos_tokens, eos_count);
    library->secret = random_entropy();
    pthread_mutex_init(&library->lock, NULL);
    list_init(&library->grammars);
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
    masks_clear(&library->masks);
    vocabulary_free(&library->vocabulary);
    pthread_mutex_destroy(&library->lock);
    free(library);
}

static struct grammar *recall(struct grammar_library *library, struct machine_hash hash)
{
    struct grammar *found = NULL;
    pthread_mutex_lock(&library->lock);
    if (!library->is_indexed)
        vocabulary_index(&library->vocabulary);
    library->is_indexed = true;
    for (struct list *node = library->grammars.previous; !found && node != &library->grammars;
         node = node->previous) {
        struct grammar *grammar = CONTAINER_OF(node, struct grammar, link);
        if (grammar->hash.low == hash.low && grammar->hash.high == hash.high)
            found = grammar;
    }
    if (found) {
        atomic_fetch_add(&found->holders, 1);
        list_remove(&found->link);
        list_append(&library->grammars, &found->link);
    }
    pthread_mutex_unlock(&library->lock);
    return found;
}

/* Two threads may compile one grammar at once. The programs are equal, and one of them ages out. */
static void remember(struct grammar_library *library, struct grammar *grammar)
{
    pthread_mutex_lock(&library->lock);
    atomic_fetch_add(&grammar->holders, 1);
    library->grammar_count++;
    library->grammar_bytes += bytes_of(grammar);
    LIST_FOR_EACH (node, &library->grammars) {
        if (library->grammar_count <= MAX_GRAMMARS && library->grammar_bytes <= GRAMMAR_CACHE_BYTES)
            break;
        forget(library, CONTAINER_OF(node, struct grammar, link));
    }
    list_append(&library->grammars, &grammar->link);
    pthread_mutex_unlock(&library->lock);
}

static size_t wide_state_bytes(const struct program *program, struct machine_hash hash)
{
    struct machine machine;
    machine_start(&machine, program, hash);
    size_t at_start = machine.bytes;
    machine_free(&machine);
    size_t at_fork = program_widest_fork(program) * sizeof(struct machine_thread);
    return MAX_OF(at_start, at_fork);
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

    struct machine_hash hash = {digest.low64, digest.high64};
    struct grammar *grammar = recall(library, hash);
    struct program program;
    if (grammar || !compose_program(&program, &library->vocabulary, root, error))
        return grammar;
    grammar = memory_alloc(1, sizeof(*grammar));
    *grammar = (struct grammar){library, program, hash, .holders = 1};
    grammar->wide_state_bytes = wide_state_bytes(&program, hash);
    remember(library, grammar);
    return grammar;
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
    program_free(&grammar->program);
    free(grammar);
}
