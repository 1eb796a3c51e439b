#include "tests/support/unit.h"

#include "worker/engine/pages.h"

static struct page_hash hash_of(int32_t token)
{
    const int32_t tokens[PLAN_PAGE_TOKENS] = {token};
    return pages_hash(1, (struct page_hash){0}, tokens);
}

static uint32_t cache(struct page_pool *pool, int32_t token)
{
    uint32_t page = pages_take(pool);
    pages_publish(pool, page, hash_of(token));
    pages_release(pool, page);
    return page;
}

TEST(blank_pages_are_reused_before_anything_is_evicted)
{
    struct page_pool *pool = pages_create(3);
    uint32_t cached = cache(pool, 7);
    uint32_t blank = pages_take(pool);
    pages_release(pool, blank);
    assert_int_equal(pages_take(pool), blank);
    assert_int_not_equal(pages_take(pool), cached);
    assert_int_equal(pages_find(pool, hash_of(7)), cached);
    assert_int_equal(pages_take(pool), cached);
    assert_int_equal(pages_find(pool, hash_of(7)), PAGE_NONE);
    assert_int_equal(pages_available(pool), 0);
    pages_destroy(pool);
}

TEST(the_least_recently_used_page_is_evicted)
{
    struct page_pool *pool = pages_create(2);
    uint32_t first = cache(pool, 1);
    uint32_t second = cache(pool, 2);
    pages_hold(pool, first);
    pages_release(pool, first);
    assert_int_equal(pages_take(pool), second);
    assert_int_equal(pages_find(pool, hash_of(1)), first);
    pages_release(pool, second);
    pages_forget(pool);
    assert_int_equal(pages_find(pool, hash_of(1)), PAGE_NONE);
    pages_destroy(pool);
}

TEST(the_same_tokens_after_another_prefix_are_another_page)
{
    struct page_pool *pool = pages_create(2);
    const int32_t tokens[PLAN_PAGE_TOKENS] = {1};
    cache(pool, 1);
    assert_int_equal(pages_find(pool, pages_hash(1, hash_of(2), tokens)), PAGE_NONE);
    pages_destroy(pool);
}

TEST(an_equal_page_makes_way_unless_it_is_held)
{
    struct page_pool *pool = pages_create(3);
    uint32_t old = cache(pool, 1);
    uint32_t newer = cache(pool, 1);
    assert_int_equal(pages_find(pool, hash_of(1)), newer);
    pages_hold(pool, newer);
    assert_int_equal(cache(pool, 1), old);
    pages_withdraw(pool, newer);
    assert_int_equal(pages_find(pool, hash_of(1)), newer);
    pages_destroy(pool);
}

static uint32_t spare(struct page_pool *pool, int32_t token, uint32_t limit)
{
    uint32_t page = pages_take(pool);
    pages_publish(pool, page, hash_of(token));
    pages_release_spare(pool, page, limit);
    return page;
}

TEST(spare_pages_over_the_limit_push_out_only_older_spare_ones)
{
    struct page_pool *pool = pages_create(6);
    uint32_t cached = cache(pool, 1);
    uint32_t wanted = spare(pool, 2, 2);
    pages_hold(pool, wanted);
    pages_release(pool, wanted);
    for (int32_t token = 3; token < 20; token++)
        assert_true(spare(pool, token, 2) < 5);
    for (int32_t token = 3; token < 20; token++)
        assert_int_equal(pages_find(pool, hash_of(token)) != PAGE_NONE, token >= 18);
    assert_int_equal(pages_find(pool, hash_of(1)), cached);
    assert_int_equal(pages_find(pool, hash_of(2)), wanted);
    pages_destroy(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blank_pages_are_reused_before_anything_is_evicted),
        cmocka_unit_test(an_equal_page_makes_way_unless_it_is_held),
        cmocka_unit_test(spare_pages_over_the_limit_push_out_only_older_spare_ones),
        cmocka_unit_test(the_least_recently_used_page_is_evicted),
        cmocka_unit_test(the_same_tokens_after_another_prefix_are_another_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
