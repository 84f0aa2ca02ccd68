// The pure parts behind tensors: the table of names, and the layout of a graph's intermediates.
#include <stdio.h>

#include "engine/tensor/graph/layout.h"
#include "engine/tensor/name_table.h"
#include "proto/core/alloc.h"
#include "tests/unit/suite.h"

typedef struct {
    td_named named;
    int number;
} item;

// The text lasts until the next call.
static td_text name_of(int number)
{
    static char text[16];

    return (td_text){text, (size_t)snprintf(text, sizeof text, "t%d", number)};
}

static void add_up(void *released, void *sum)
{
    *(int *)sum += ((item *)released)->number;
}

START_TEST(items_stay_in_place_while_the_table_grows_and_shrinks)
{
    enum {
        COUNT = 5000
    };
    static item *items[COUNT];
    td_names names = {.salt = 7};
    int sum = 0;

    for (int i = 0; i < COUNT; i++) {
        ck_assert_ptr_null(td_names_find(&names, name_of(i)));
        items[i] = td_names_add(&names, name_of(i), sizeof(item));
        ck_assert_int_eq(items[i]->number, 0);
        items[i]->number = i;
    }
    for (int i = 0; i < COUNT; i++) {
        if (i % 1000 != 0) {
            td_names_remove(&names, items[i]);
        }
    }
    for (int i = 0; i < COUNT; i++) {
        ck_assert_ptr_eq(td_names_find(&names, name_of(i)), i % 1000 == 0 ? items[i] : NULL);
    }
    ck_assert_uint_eq(names.count, 5);
    ck_assert_uint_le(names.bucket_count, 64);
    ck_assert_str_eq(items[3000]->named.name.data, "t3000");

    td_names_clear(&names, add_up, &sum);
    ck_assert_int_eq(sum, 10000);
    ck_assert_ptr_null(td_names_find(&names, name_of(0)));
}
END_TEST

START_TEST(a_name_is_all_of_its_bytes)
{
    static const td_text texts[] = {{NULL, 0}, {"\0", 1}, {"a", 1}, {"a\0", 2}, {"a\0b", 3}};
    td_names names = {0};

    for (size_t i = 0; i < TD_COUNT(texts); i++) {
        ck_assert_ptr_null(td_names_find(&names, texts[i]));
        ((item *)td_names_add(&names, texts[i], sizeof(item)))->number = (int)i;
    }
    for (size_t i = 0; i < TD_COUNT(texts); i++) {
        ck_assert_int_eq(((item *)td_names_find(&names, texts[i]))->number, i);
    }
    td_names_clear(&names, NULL, NULL);
}
END_TEST

static uint64_t total_of(td_span *spans, size_t count)
{
    uint64_t total;

    ck_assert(td_lay_out(spans, count, &total));
    return total;
}

START_TEST(a_chain_needs_room_for_two)
{
    td_span spans[50];

    for (size_t i = 0; i < TD_COUNT(spans); i++) {
        spans[i] = (td_span){.size = 256, .first = i, .last = i + 1};
    }
    ck_assert_uint_eq(total_of(spans, TD_COUNT(spans)), 512);
    ck_assert_uint_eq(total_of(spans, 0), 0);
}
END_TEST

START_TEST(a_value_takes_the_tightest_gap)
{
    td_span spans[] = {
        {4, 0, 0, 0}, {1, 0, 9, 0}, {2, 0, 0, 0}, {1, 0, 9, 0}, {2, 1, 1, 0}, {4, 1, 1, 0},
    };

    ck_assert_uint_eq(total_of(spans, TD_COUNT(spans)), 8);
    ck_assert_uint_eq(spans[4].offset, spans[2].offset);
}
END_TEST

START_TEST(the_total_cannot_wrap)
{
    td_span spans[8];

    for (size_t i = 0; i < TD_COUNT(spans); i++) {
        spans[i] = (td_span){.size = (uint64_t)1 << 61};
    }
    ck_assert_uint_ge(total_of(spans, TD_COUNT(spans)), (uint64_t)1 << 62);
}
END_TEST

// Comparing each with all that live would take many minutes.
START_TEST(a_million_values_may_live_together)
{
    const size_t count = (size_t)1 << 20;
    td_span *spans = TD_NEW(td_span, count);

    // Every other one of the first half dies, and the second half fits in none of those gaps.
    for (size_t i = 0; i < count; i++) {
        const bool is_early = i < count / 2;

        spans[i] =
            (td_span){is_early ? 4096 : 4352, i, is_early && i % 2 ? count / 2 - 1 : count, 0};
    }
    ck_assert_uint_eq(total_of(spans, count), count / 2 * (4096 + 4352) - 4096);
    td_free(spans);
}
END_TEST

static size_t draw(uint64_t *state, size_t below)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (*state >> 33) % below;
}

START_TEST(values_that_live_together_never_overlap)
{
    td_span spans[200];
    uint64_t state = (uint64_t)_i;
    uint64_t sum = 0;
    size_t node = 0;

    for (size_t i = 0; i < TD_COUNT(spans); i++) {
        node += draw(&state, 2);
        spans[i] = (td_span){256 * (1 + draw(&state, 40)), node, node, 0};
        spans[i].last += draw(&state, i % 10 == 0 ? 50 : 4);
        sum += spans[i].size;
    }
    const uint64_t total = total_of(spans, TD_COUNT(spans));
    int overlaps = 0;

    for (const td_span *b = spans; b < spans + TD_COUNT(spans); b++) {
        ck_assert(b->offset % 256 == 0 && b->offset + b->size <= total);
        for (const td_span *a = spans; a < b; a++) {
            overlaps += a->last >= b->first && a->offset < b->offset + b->size &&
                        b->offset < a->offset + a->size;
        }
    }
    ck_assert_int_eq(overlaps, 0);
    ck_assert_uint_lt(total, sum / 3);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("tensor parts");
    TCase *cases = tcase_create("tensor parts");

    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, items_stay_in_place_while_the_table_grows_and_shrinks);
    tcase_add_test(cases, a_name_is_all_of_its_bytes);
    tcase_add_test(cases, a_chain_needs_room_for_two);
    tcase_add_test(cases, a_value_takes_the_tightest_gap);
    tcase_add_test(cases, the_total_cannot_wrap);
    tcase_add_test(cases, a_million_values_may_live_together);
    tcase_add_loop_test(cases, values_that_live_together_never_overlap, 0, 20);
    suite_add_tcase(suite, cases);
    return suite;
}
