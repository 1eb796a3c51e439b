/* Another engine's metrics. */
#include "router/engines/gauges.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz_one(struct str input)
{
    struct foreign_gauges gauges = foreign_gauges_read(input);
    assert(gauges.running >= 0 && gauges.running <= UINT32_MAX / 2.0);
    assert(gauges.waiting >= 0 && gauges.waiting <= UINT32_MAX / 2.0);
    assert(gauges.kv_usage <= 1);
    (void)gauges;
}
