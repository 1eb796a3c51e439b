#include "worker/server/turns.h"

#include "common/base/clock.h"

#define MIN_QUICK_PLACES 2
#define MAX_QUICK_PLACES 8
#define MAX_FRESH 4096
#define MAX_FRESH_BYTES (128 * MIB)
#define MAX_PAUSED_BYTES (32 * MIB)
#define LARGE_BYTES (256 * KIB)

#define QUICK_TURN_NS (2 * NS_PER_MS)
#define SHORT_TURN_NS (16 * NS_PER_MS)
#define READING_NS_PER_BYTE 250 /* to parse and tokenize, which no task can avoid */
#define OVERTAKING_NS_PER_BYTE 4000

#define SHARE_OF_CPUS 0.25
#define MIN_SHARE 0.5
#define MAX_SHARE 4.0
/* Share that went unused is saved up for so long, so that a lone costly task need not rest. */
#define SAVED_NS (500 * NS_PER_MS)

void turns_init(struct turns *turns, uint32_t cpu_count)
{
    *turns =
        (struct turns){.share = MIN_OF(MAX_OF(cpu_count * SHARE_OF_CPUS, MIN_SHARE), MAX_SHARE)};
    list_init(&turns->paused_turns);
    for (size_t lane = 0; lane < LANE_COUNT; lane++) {
        list_init(&turns->lanes[lane].waiting);
        turns->lanes[lane].places = MAX_OF((uint32_t)turns->share, 1);
    }
    turns->lanes[LANE_QUICK].places =
        MIN_OF(MAX_OF(cpu_count / 2, MIN_QUICK_PLACES), MAX_QUICK_PLACES);
}

static struct turn *turn_at(struct list *node)
{
    return CONTAINER_OF(node, struct turn, link);
}

static bool is_large(const struct turn *turn)
{
    return turn->lane == LANE_QUICK && turn->bytes > LARGE_BYTES;
}

static void count_in(struct turns_tally *tally, const struct turn *turn)
{
    tally->count++;
    tally->bytes += turn->bytes;
}

static bool goes_before(const struct turn *turn, const struct turn *other)
{
    if (turn->has_begun != other->has_begun)
        return turn->has_begun; /* it has a thread, which a new task may lack */
    return turn->urgent != other->urgent ? turn->urgent : turn->order_ns < other->order_ns;
}

/* A small task overtakes larger ones that came shortly before it, so none waits for ever. */
void turns_queue(struct turns *turns, struct turn *turn, enum turn_lane lane, int64_t now_ns)
{
    struct list *waiting = &turns->lanes[lane].waiting;
    turn->lane = lane;
    turn->order_ns = now_ns + (int64_t)turn->bytes * OVERTAKING_NS_PER_BYTE;
    struct list *after = waiting->previous;
    while (after != waiting && goes_before(turn, turn_at(after)))
        after = after->previous;
    list_insert_before(after->next, &turn->link);
}

bool turns_add(struct turns *turns, struct turn *turn, int64_t now_ns)
{
    if (turns->fresh.count >= MAX_FRESH ||
        (is_large(turn) && turns->fresh.bytes >= MAX_FRESH_BYTES))
        return false;
    count_in(&turns->fresh, turn);
    turns_queue(turns, turn, LANE_QUICK, now_ns);
    return true;
}

/* Large tasks leave a quick place free. The other lanes have a further place for urgent tasks. */
struct turn *turns_next(const struct turns *turns, enum turn_lane lane)
{
    uint32_t places = turns->lanes[lane].places;
    LIST_FOR_EACH (node, &turns->lanes[lane].waiting) {
        struct turn *turn = turn_at(node);
        if (turns->lanes[lane].running >= places + (turn->urgent && lane != LANE_QUICK))
            break;
        if (!is_large(turn) || turns->large_running < places - 1)
            return turn;
    }
    return NULL;
}

static struct turns_tally *pause_tally(struct turns *turns, const struct turn *turn)
{
    return turn->follows ? &turns->following : &turns->paused;
}

void turns_drop(struct turns *turns, struct turn *turn)
{
    struct turns_tally *tally = turn->has_begun ? pause_tally(turns, turn) : &turns->fresh;
    tally->count--;
    tally->bytes -= turn->bytes;
    list_remove(&turn->link);
    if (tally == &turns->paused)
        list_remove(&turn->paused_link);
}

static void send_to_back(struct list *waiting, uint64_t tenant)
{
    struct list sent;
    list_init(&sent);
    LIST_FOR_EACH (node, waiting) {
        if (turn_at(node)->tenant == tenant && !turn_at(node)->urgent) {
            list_remove(node);
            list_append(&sent, node);
        }
    }
    LIST_FOR_EACH (node, &sent) {
        list_remove(node);
        list_append(waiting, node);
    }
}

void turns_begin(struct turns *turns, struct turn *turn)
{
    turns_drop(turns, turn);
    if (turn->lane != LANE_QUICK)
        send_to_back(&turns->lanes[turn->lane].waiting, turn->tenant);
    turn->has_begun = true;
    turns->lanes[turn->lane].running++;
    turns->large_running += is_large(turn);
}

int64_t turns_length_ns(const struct turn *turn)
{
    if (turn->lane == LANE_LONG)
        return INT64_MAX;
    return (turn->lane == LANE_QUICK ? QUICK_TURN_NS : SHORT_TURN_NS) +
           (int64_t)turn->bytes * READING_NS_PER_BYTE;
}

int64_t turns_charge(struct turns *turns, const struct turn *turn, int64_t used_ns, int64_t now_ns)
{
    if (turn->lane == LANE_QUICK)
        return 0;
    turns->paid_until_ns =
        MAX_OF(turns->paid_until_ns, now_ns - SAVED_NS) + (int64_t)((double)used_ns / turns->share);
    return MAX_OF(turns->paid_until_ns - now_ns, 0);
}

void turns_end(struct turns *turns, struct turn *turn)
{
    turns->lanes[turn->lane].running--;
    turns->large_running -= is_large(turn);
}

bool turns_has_room(const struct turns *turns, const struct turn *turn)
{
    if (turn->follows)
        return turns->following.count < TURNS_MAX_FOLLOWING &&
               turns->following.bytes < MAX_FRESH_BYTES;
    size_t times = turn->urgent ? 2 : 1;
    return turns->paused.count < times * TURNS_MAX_PAUSED &&
           turns->paused.bytes < times * MAX_PAUSED_BYTES;
}

static struct turn *paused_at(struct list *node)
{
    return CONTAINER_OF(node, struct turn, paused_link);
}

/* In places, of which a large body takes several. */
static size_t room_of(const struct turn *turn)
{
    return 1 + turn->bytes / (MAX_PAUSED_BYTES / TURNS_MAX_PAUSED);
}

static size_t room_of_tenant(const struct turns *turns, uint64_t tenant)
{
    size_t room = 0;
    LIST_FOR_EACH (node, &turns->paused_turns) {
        if (paused_at(node)->tenant == tenant)
            room += room_of(paused_at(node));
    }
    return room;
}

/* The last to pause of the tenant that has the most room, if that is more than `turn`'s would. */
static struct turn *choose_of_other_tenant(const struct turns *turns, const struct turn *turn)
{
    const struct list *paused = &turns->paused_turns;
    struct turn *chosen = NULL;
    size_t most = room_of_tenant(turns, turn->tenant) + room_of(turn);
    for (struct list *node = paused->previous; node != paused; node = node->previous) {
        struct turn *other = paused_at(node);
        if (other->urgent || other->tenant == turn->tenant ||
            (chosen && other->tenant == chosen->tenant))
            continue;
        size_t room = room_of_tenant(turns, other->tenant);
        if (room > most) {
            most = room;
            chosen = other;
        }
    }
    return chosen;
}

struct turn *turns_choose_refused(const struct turns *turns, const struct turn *turn)
{
    if (turn->follows)
        return NULL;
    struct turn *chosen = choose_of_other_tenant(turns, turn);
    if (chosen || (turn->lane != LANE_QUICK && !turn->urgent))
        return chosen;
    const struct list *waiting = &turns->lanes[LANE_LONG].waiting;
    for (struct list *node = waiting->previous; node != waiting; node = node->previous) {
        struct turn *other = turn_at(node);
        if (!other->urgent && (turn->urgent || other->tenant == turn->tenant))
            return other;
    }
    return NULL;
}

void turns_pause(struct turns *turns, struct turn *turn, int64_t now_ns)
{
    turns_end(turns, turn);
    count_in(pause_tally(turns, turn), turn);
    if (!turn->follows)
        list_append(&turns->paused_turns, &turn->paused_link);
    if (turn->deadline_ns == 0)
        turn->deadline_ns = now_ns + TURNS_MAX_WAIT_S * NS_PER_S;
}

bool turns_is_overdue(const struct turn *turn, int64_t now_ns)
{
    return !turn->urgent && now_ns >= turn->deadline_ns;
}
