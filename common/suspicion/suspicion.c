#include "common/suspicion/suspicion.h"

#include "common/base/macros.h"

enum suspicion suspicion_raise(enum suspicion level, bool was_killed)
{
    int least = was_killed ? SUSPICION_WATCHED : SUSPICION_ISOLATED;
    int next = MAX_OF((int)level + 1, least);
    return (enum suspicion)MIN_OF(next, (int)SUSPICION_ISOLATED_LONG);
}

uint32_t suspicion_tokens_alone(enum suspicion level)
{
    if (level < SUSPICION_ISOLATED)
        return 0;
    return level == SUSPICION_ISOLATED_LONG ? SUSPICION_LONG_TOKENS : SUSPICION_TOKENS;
}

enum step_company suspicion_company(uint32_t token_count)
{
    if (token_count == 0)
        return COMPANY_SUSPECT;
    return token_count < SUSPICION_TOKENS ? COMPANY_SUSPECT_BEGUN : COMPANY_SUSPECT_LATE;
}
