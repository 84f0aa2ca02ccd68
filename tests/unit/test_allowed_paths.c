// A file that is opened within the allowed folders is inside them, whatever links change meanwhile.
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "engine/files/allowed_paths.h"
#include "engine/files/file.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#define READS 2000

// Each names something inside, and a link to its twin outside.
static const struct {
    const char *path;
    const char *link;
    const char *target;
} swaps[] = {
    {"allowed/model/file", "allowed/model/link", "../../outside/model/file"},
    {"allowed/model", "allowed/link", "../outside/model"},
};

static atomic_bool is_over;

static void *keep_swapping(void *argument)
{
    const int index = *(const int *)argument;

    while (!is_over) {
        if (renameat2(AT_FDCWD, swaps[index].path, AT_FDCWD, swaps[index].link, RENAME_EXCHANGE)) {
            abort();
        }
    }
    return NULL;
}

START_TEST(a_link_that_is_swapped_in_leads_nowhere)
{
    td_allowed_paths allowed;
    td_error error;
    pthread_t thread;
    int index = _i;

    scratch_write("allowed/model/file", "in");
    scratch_write("outside/model/file", "outside");
    ck_assert_int_eq(symlink(swaps[index].target, swaps[index].link), 0);
    ck_assert_int_eq(
        td_allowed_paths_init(&allowed, "--allow-load", &(const char *){"allowed"}, 1, &error),
        TD_OK);
    td_allowed_paths_enter(&allowed);

    is_over = false;
    ck_assert_int_eq(pthread_create(&thread, NULL, keep_swapping, &index), 0);
    for (int opened = 0; opened < READS;) {
        td_file file;

        if (td_file_open(&file, "allowed/model", "file", &error) == TD_OK) {
            ck_assert_uint_eq(td_file_size(&file), strlen("in"));
            opened++;
        }
        td_file_close(&file);
    }
    is_over = true;
    pthread_join(thread, NULL);
    td_allowed_paths_enter(NULL);
    td_allowed_paths_destroy(&allowed);
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("allowed_paths");
    TCase *tests = tcase_create("allowed_paths");

    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_loop_test(tests, a_link_that_is_swapped_in_leads_nowhere, 0, TD_COUNT(swaps));
    suite_add_tcase(suite, tests);
    return suite;
}
