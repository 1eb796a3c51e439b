#include "router/engines/course.h"

#include <inttypes.h>

#include "common/base/random.h"

bool foreign_course_is_repeatable(const struct foreign_course *course)
{
    return course->answer.request.is_greedy || course->answer.request.has_seed;
}

/* It stays below 2^31 even with a choice's index added. */
int64_t foreign_course_seed(const struct foreign_course *course, uint32_t purpose)
{
    return (int64_t)(random_at(course->chance, purpose) >> 34);
}

void foreign_course_stream(const struct foreign_course *course, struct foreign_move *move)
{
    const struct foreign_answer *answer = &course->answer;
    struct foreign_reading reading = {0};
    if (!course->extension_obstacle)
        course->dialect->prepare(&answer->request, course->abilities, &move->edit, &reading);
    if (course->has_own_seed)
        foreign_edit_set(&move->edit, "seed", "%" PRId64, answer->request.seed);
    if (course->has_own_seed && course->dialect->steady_seed)
        course->dialect->steady_seed(&answer->request, course->abilities, &move->edit);
    move->kind = FOREIGN_STREAM;
}
