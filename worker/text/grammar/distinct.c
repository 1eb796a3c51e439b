#include "worker/text/grammar/distinct.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/utf8.h"
#include "worker/text/grammar/intern.h"
#include "worker/text/grammar/limits.h"

#define BYTE_WORK 8
#define NUMBER_WORK 24
#define END_OF_STRING 256
#define UNREMEMBERED_STEPS 32 /* nearly every search is over by then */

enum phase {
    BETWEEN_VALUES,
    IN_NUMBER,
    IN_STRING,
    AFTER_BACKSLASH,
    IN_HEX
};

struct distinct_fact {
    uint64_t hash;
    uint32_t next; /* in its bucket, counted from 1 */
};

/* The log */

static void link_fact(struct distinct *distinct, uint32_t index)
{
    uint32_t *bucket =
        &distinct->buckets[distinct->facts[index].hash & (distinct->fact_capacity - 1)];
    distinct->facts[index].next = *bucket;
    *bucket = index + 1;
}

static void go_back(struct distinct *distinct, const struct distinct_place *place)
{
    buffer_truncate(&distinct->numerals, place->numeral_count);
    while (distinct->fact_count > place->fact_count) {
        struct distinct_fact fact = distinct->facts[--distinct->fact_count];
        distinct->buckets[fact.hash & (distinct->fact_capacity - 1)] = fact.next;
    }
}

static void make_room(struct distinct *distinct)
{
    distinct->fact_capacity = MAX_OF(64, 2 * distinct->fact_capacity);
    distinct->facts =
        memory_resize(distinct->facts, distinct->fact_capacity, sizeof(*distinct->facts));
    free(distinct->buckets);
    distinct->buckets = memory_alloc(distinct->fact_capacity, sizeof(*distinct->buckets));
    for (uint32_t i = 0; i < distinct->fact_count; i++)
        link_fact(distinct, i);
}

/* Returns whether the fact is new. */
static bool learn(struct distinct *distinct, struct distinct_place *place, uint64_t hash)
{
    if (distinct->fact_count == distinct->fact_capacity)
        make_room(distinct);
    for (uint32_t at = distinct->buckets[hash & (distinct->fact_capacity - 1)]; at != 0;
         at = distinct->facts[at - 1].next) {
        if (distinct->facts[at - 1].hash == hash)
            return false;
    }
    distinct->facts[distinct->fact_count].hash = hash;
    link_fact(distinct, distinct->fact_count);
    place->fact_count = ++distinct->fact_count;
    return true;
}

/* Reading */

static uint64_t mix(uint64_t hash, uint64_t more)
{
    return random_at(hash, more);
}

/* For a value that starts here with `kind`, or for a name. */
static uint64_t path_of(const struct distinct_level *level, uint8_t kind)
{
    return mix(mix(level->path, level->awaits_name ? 0 : level->name + 1), kind);
}

static uint64_t notice(struct distinct *distinct, struct distinct_place *place, uint64_t hash)
{
    place->novelties += learn(distinct, place, hash);
    return hash;
}

/* Whether the open level has had no such item or name yet. */
static bool is_first(struct distinct *distinct, struct distinct_place *place, uint64_t hash)
{
    bool is_new = learn(distinct, place, mix(~hash, place->level.number));
    if (is_new)
        place->goal = place->level.outer_goal;
    return is_new;
}

static void end_value(struct distinct *distinct, struct distinct_place *place, uint64_t hash)
{
    struct distinct_level *level = &place->level;
    /* The order of an object's members means nothing, and that of a sum's terms neither. */
    level->digest = level->is_object ? level->digest + mix(hash, 0) : mix(level->digest, hash);
    level->has_repeated = level->is_set && !is_first(distinct, place, hash);
    place->phase = BETWEEN_VALUES;
}

/* Numbers are the same if they are as doubles, since that is all that many readers keep. */
static uint64_t number_hash(struct distinct *distinct, const struct distinct_place *place)
{
    const char *text = distinct->numerals.data + place->first_numeral;
    double value = strtod(text, NULL) + 0.0; /* which turns minus zero into zero */
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    distinct->machine->work += NUMBER_WORK;
    return mix(path_of(&place->level, '0'), bits);
}

static void add_numeral(struct distinct *distinct, struct distinct_place *place, uint8_t byte)
{
    buffer_append_byte(&distinct->numerals, (char)byte);
    place->numeral_count++;
    place->phase = IN_NUMBER;
}

static void add_byte(struct distinct *distinct, struct distinct_place *place, uint32_t byte)
{
    place->hash = notice(distinct, place, mix(place->hash, byte));
    place->phase = IN_STRING;
}

/* `escape` keeps the first half of a surrogate pair above the second. */
static void read_hex_digit(struct distinct *distinct, struct distinct_place *place, uint8_t byte)
{
    place->escape = place->escape << 4 | (isdigit(byte) ? byte - '0' : (byte | 0x20) - 'a' + 10);
    if (++place->escape_length < 4)
        return;
    place->phase = IN_STRING;
    uint32_t point = place->escape;
    if (point >> 10 == 0xD800 >> 10)
        return;
    if (point > 0xFFFF)
        point = 0x10000 + ((point >> 16 & 0x3FF) << 10 | (point & 0x3FF));
    struct buffer bytes = {0};
    utf8_append(&bytes, (int32_t)point);
    for (size_t i = 0; i < bytes.length; i++)
        add_byte(distinct, place, (uint8_t)bytes.data[i]);
    buffer_free(&bytes);
    place->escape = 0;
}

/* False if it ends a name that its object already has. */
static bool read_in_string(struct distinct *distinct, struct distinct_place *place, uint8_t byte)
{
    static const char letters[] = "bfnrt";
    static const char meanings[] = "\b\f\n\r\t";
    if (place->phase == IN_HEX) {
        read_hex_digit(distinct, place, byte);
    } else if (place->phase == AFTER_BACKSLASH && byte == 'u') {
        place->phase = IN_HEX;
        place->escape_length = 0;
    } else if (place->phase == AFTER_BACKSLASH) {
        const char *letter = strchr(letters, byte);
        add_byte(distinct, place, letter ? (uint8_t)meanings[letter - letters] : byte);
    } else if (byte == '\\') {
        place->phase = AFTER_BACKSLASH;
    } else if (byte != '"') {
        add_byte(distinct, place, byte);
    } else if (place->level.awaits_name) {
        add_byte(distinct, place, END_OF_STRING);
        place->level.name = place->hash;
        place->level.awaits_name = false;
        place->phase = BETWEEN_VALUES;
        return is_first(distinct, place, place->hash);
    } else {
        add_byte(distinct, place, END_OF_STRING);
        end_value(distinct, place, place->hash);
    }
    return true;
}

static void open_level(struct distinct *distinct, struct distinct_place *place, uint8_t bracket,
                       bool is_marked)
{
    const struct distinct_level *outer = &place->level;
    distinct->outer_levels = memory_grow(distinct->outer_levels, &distinct->level_capacity,
                                         place->level_count + 1, sizeof(*outer));
    distinct->outer_levels[place->level_count++] = *outer;
    uint64_t path = notice(distinct, place, path_of(outer, bracket));
    place->level = (struct distinct_level){
        .path = path,
        .context = mix(mix(outer->context, outer->digest), path),
        .digest = path,
        .number = place->level_count,
        .outer_goal = place->goal,
        .is_object = bracket == '{',
        .is_set = bracket == '[' && is_marked,
        .awaits_name = bracket == '{',
    };
}

static void close_level(struct distinct *distinct, struct distinct_place *place)
{
    struct distinct_level closed = place->level;
    place->level = distinct->outer_levels[closed.number - 1];
    place->goal = closed.outer_goal;
    end_value(distinct, place, mix(closed.digest, END_OF_STRING));
}

static void read_between_values(struct distinct *distinct, struct distinct_place *place,
                                uint8_t byte, bool is_marked)
{
    struct distinct_level *level = &place->level;
    if (byte == '[' || byte == '{') {
        open_level(distinct, place, byte, is_marked);
    } else if (byte == ']' || byte == '}') {
        close_level(distinct, place);
    } else if (byte == ',') {
        notice(distinct, place, mix(~level->path, ++level->commas));
        level->awaits_name = level->is_object;
        level->has_repeated = false;
        if (level->is_object || level->is_set)
            place->goal = place->novelties + 1;
    } else if (byte == '"') {
        place->hash = path_of(level, byte);
        place->phase = IN_STRING;
    } else if (byte == 't' || byte == 'f' ||
               byte == 'n') { /* none of which comes later in a word */
        end_value(distinct, place, notice(distinct, place, path_of(level, byte)));
    } else if (byte == '-' || isdigit(byte)) {
        place->first_numeral = place->numeral_count;
        add_numeral(distinct, place, byte);
    }
}

static void read_in_number(struct distinct *distinct, struct distinct_place *place, uint8_t byte)
{
    if (isdigit(byte) || strchr("+-.eE", byte))
        add_numeral(distinct, place, byte);
    else
        end_value(distinct, place, notice(distinct, place, number_hash(distinct, place)));
}

/* Goes outside all brackets, and keeps the log for earlier places. */
static void leave(const struct distinct *distinct, struct distinct_place *place)
{
    *place = (struct distinct_place){
        .level.path = mix(distinct->seed, place->level_count),
        .level_count = place->level_count,
        .fact_count = place->fact_count,
        .numeral_count = place->numeral_count,
    };
}

bool distinct_is_in_string(const struct distinct_place *place)
{
    return place->phase >= IN_STRING;
}

uint32_t distinct_take_byte(struct distinct *distinct, struct distinct_place *place, uint32_t state,
                            uint8_t byte)
{
    struct machine *machine = distinct->machine;
    uint32_t next = machine_take_byte(machine, state, byte);
    if (next == MACHINE_DEAD)
        return next;
    machine->work += BYTE_WORK;
    go_back(distinct, place);
    if (place->phase == IN_NUMBER)
        read_in_number(distinct, place, byte);
    if (place->level.has_repeated && (byte == ',' || byte == ']'))
        next = machine_take_after_repeat(machine, state, byte);

    /* Free text can look like JSON for a while, so the machine says where a value starts and ends.
     */
    const struct machine_set *set = &machine->sets[next];
    if (place->level.number == 0 || !set->is_in_distinct ||
        (set->opens_distinct && distinct_is_in_string(place)))
        leave(distinct, place);

    if (distinct_is_in_string(place))
        return read_in_string(distinct, place, byte) ? next : MACHINE_DEAD;
    if (place->phase == BETWEEN_VALUES && (place->level.number != 0 || set->opens_distinct))
        read_between_values(distinct, place, byte, set->opens_distinct);
    return next;
}

/* Searching */

struct distinct_step {
    struct distinct_place place;
    uint32_t state;
    uint32_t tried;
};

/* The next byte that the machine takes, or -1. Those that end a value come first. */
static int next_byte(struct distinct *distinct, struct distinct_step *step)
{
    static const char closers[] = "\"]},";
    const uint32_t closer_count = sizeof(closers) - 1;
    while (step->tried < closer_count + UINT8_MAX + 1 - ' ') {
        uint32_t turn = step->tried++;
        uint8_t byte =
            (uint8_t)(turn < closer_count ? (uint8_t)closers[turn] : turn - closer_count + ' ');
        distinct->machine->work += turn % 2;
        if (machine_take_byte(distinct->machine, step->state, byte) != MACHINE_DEAD &&
            (turn < closer_count || !strchr(closers, byte)) &&
            (byte != ' ' || distinct_is_in_string(&step->place)))
            return byte;
    }
    return -1;
}

/* A value has many spellings, and what follows it need be tried for only one. */
static bool was_visited(struct distinct *distinct, struct intern *visits,
                        const struct distinct_step *step)
{
    const struct distinct_place *place = &step->place;
    uint64_t scalar = place->phase == IN_NUMBER      ? number_hash(distinct, place)
                      : distinct_is_in_string(place) ? mix(place->hash, place->escape)
                                                     : 0;
    const uint64_t key[] = {step->state, place->level.context, place->level.digest,
                            place->level.name, scalar};
    uint32_t known = visits->count;
    distinct->machine->work += 2 * BYTE_WORK;
    return intern_add(visits, INTERN_KEY(key)) < known;
}

/*
 * Only the next byte ends a number. If that is a comma, it hides that the place between them was
 * safe, and a search would go on through all the items that the array has yet to have.
 */
static bool is_safe_after_number(struct distinct *distinct, struct distinct_place place)
{
    if (place.phase != IN_NUMBER)
        return false;
    go_back(distinct, &place);
    read_in_number(distinct, &place, ',');
    return distinct_is_safe(&place);
}

/*
 * Looks, depth first, for a way to a safe place. A way fails only by spelling out an earlier item
 * or name, so the search is about as long as those that begin as the one in hand does.
 */
bool distinct_can_finish(struct distinct *distinct, const struct distinct_place *place,
                         uint32_t state)
{
    struct intern visits = {0};
    struct distinct_step step = {*place, state, 0};
    int64_t limit = distinct->machine->work + GRAMMAR_MAX_SEARCH_WORK;
    size_t most_bytes = distinct->machine->bytes + GRAMMAR_MAX_STATE_BYTES;
    size_t depth = 0;
    bool is_found = distinct_is_safe(place);
    for (size_t count = 0; !is_found && distinct->machine->work < limit; count++) {
        int byte = next_byte(distinct, &step);
        if ((byte < 0 && depth == 0) ||
            distinct->machine->bytes + depth * sizeof(step) > most_bytes)
            break;
        if (byte < 0) {
            step = distinct->steps[--depth];
            continue;
        }
        is_found = byte == ',' && is_safe_after_number(distinct, step.place);
        if (is_found)
            break;
        struct distinct_step next = {.place = step.place};
        next.state = distinct_take_byte(distinct, &next.place, step.state, (uint8_t)byte);
        if (next.state == MACHINE_DEAD)
            continue;
        is_found = distinct_is_safe(&next.place);
        if (is_found || (count >= UNREMEMBERED_STEPS && was_visited(distinct, &visits, &next)))
            continue;
        distinct->steps =
            memory_grow(distinct->steps, &distinct->step_capacity, depth + 1, sizeof(step));
        distinct->steps[depth++] = step;
        step = next;
    }
    intern_free(&visits);
    return is_found;
}

size_t distinct_bytes(const struct distinct_place *place)
{
    return place->fact_count * (sizeof(struct distinct_fact) + sizeof(uint32_t)) +
           place->level_count * sizeof(struct distinct_level) + place->numeral_count;
}

void distinct_free(struct distinct *distinct)
{
    free(distinct->outer_levels);
    free(distinct->facts);
    free(distinct->buckets);
    free(distinct->steps);
    buffer_free(&distinct->numerals);
}
