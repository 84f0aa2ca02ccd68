// Tensor jobs on a lane that behaves like a GPU's: it stages and pins, its marks can be held back,
// it reports a bad index late, and it can break. Its memory and its kernels are the CPU's.
#include <sched.h>
#include <sys/mman.h>

#include "engine/engine.h"
#include "engine/tensor/service.h"
#include "proto/core/alloc.h"
#include "tests/unit/suite.h"

#define LARGE ((size_t)11 << 20)
#define ROUNDS 32 // more than it takes the lane to queue all that it may

static td_lane_backend lane_backend;
static td_tensor_service service;
static atomic_bool held;
static atomic_bool broken;
static atomic_bool refuses_pins;
static atomic_int pins;
static atomic_int polls;
static atomic_int ops;

static td_status open_lane(td_lane **lane, const td_device *device, int threads, td_error *error)
{
    TD_TRY(td_cpu_lane_backend.open(lane, device, threads, error));
    (*lane)->backend = &lane_backend;
    (*lane)->speed.elements = 1000; // so that small tensors make long ops
    (*lane)->staging = td_alloc_raw(TD_LANE_MARKS, TD_STAGING_BYTES);
    return TD_OK;
}

static void close_lane(td_lane *lane)
{
    td_free(lane->staging);
    td_cpu_lane_backend.close(lane);
}

static td_status check(td_lane *lane, td_error *error)
{
    (void)lane;
    return broken ? td_fail(error, TD_DEVICE_ERROR, "an illegal address") : TD_OK;
}

static td_status poll_mark(td_lane *lane, int mark, bool *reached, td_error *error)
{
    (void)mark;
    polls++;
    *reached = !held;
    return check(lane, error);
}

static bool pin(td_lane *lane, void *host, size_t size)
{
    (void)lane, (void)host, (void)size;
    pins += !refuses_pins;
    return !refuses_pins;
}

static void unpin(td_lane *lane, void *host)
{
    (void)lane, (void)host;
    pins--;
}

static td_status run_op(td_lane *lane, td_op_call *call, td_error *error)
{
    const td_status status = td_cpu_lane_backend.run(lane, call, error);

    ops++;
    if (status != TD_OK && call->op == TD_OP_gather) {
        *call->fault = (td_fault){.raised = 1, .op = TD_OP_gather, .index = 9, .size = 4};
        return TD_OK;
    }
    return status;
}

static void wake(void *context)
{
    (void)context;
}

static void start(void)
{
    static const td_backend backend = {.lane = &lane_backend};
    static td_device device = {.backend = &backend, .name = "mock", .free_memory = 1 << 30};
    static td_worker worker = {.device = &device};
    static const td_pool pool = {.workers = &worker, .worker_count = 1, .threads = 2};
    td_error error;

    lane_backend = td_cpu_lane_backend;
    lane_backend.is_host = false;
    lane_backend.long_seconds = 0.25;
    lane_backend.open = open_lane;
    lane_backend.close = close_lane;
    lane_backend.poll = poll_mark;
    lane_backend.check = check;
    lane_backend.run = run_op;
    lane_backend.pin = pin;
    lane_backend.unpin = unpin;
    ops = 0;
    held = broken = refuses_pins = false;
    service = (td_tensor_service){0};
    ck_assert_int_eq(
        td_tensor_service_start(&service, &pool, &(td_engine_config){.wake = wake}, &error), TD_OK);
}

static void stop(void)
{
    td_tensor_service_stop(&service);
    ck_assert_int_eq(pins, 0);
}

static void submit(td_job *job)
{
    static td_model_snapshot no_models;
    td_error error;

    job->snapshot = &no_models;
    ck_assert_int_eq(td_tensor_submit(&service, job, &error), TD_OK);
}

static td_status finish(td_job *job)
{
    while (!job->finished) {
        td_tensor_await(&service, 1000);
        td_tensor_next(&service);
    }
    return job->error.status;
}

static td_status finish_and_release(td_job *job)
{
    const td_status status = finish(job);

    td_job_release(job);
    return status;
}

static td_status run(td_job job)
{
    submit(&job);
    return finish_and_release(&job);
}

// While a mark is held back, the lane polls it once in each of its rounds.
static void assert_stays_open(const td_job *job)
{
    for (const int before = polls; polls < before + ROUNDS;) {
        sched_yield();
    }
    while (td_tensor_next(&service)) {
    }
    ck_assert(!job->finished);
}

static td_job put(td_host_bytes bytes)
{
    return (td_job){TD_JOB_PUT, .put = {{"x", 1}, TD_U8, {1, {(int64_t)bytes.size}}, bytes, 0}};
}

static td_job get(td_host_bytes into)
{
    return (td_job){TD_JOB_GET, .get = {.name = {"x", 1}, .into = into}};
}

// Twice LARGE bytes, the first half of them a pattern.
static td_host_bytes share(void)
{
    uint8_t *mapping =
        mmap(NULL, 2 * LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    td_region *region;
    td_error error;

    for (size_t i = 0; i < LARGE; i++) {
        mapping[i] = (uint8_t)(i % 251);
    }
    ck_assert_int_eq(td_tensor_share(&service, 0, &region, mapping, 2 * LARGE, &error), TD_OK);
    return (td_host_bytes){mapping + 3, LARGE - 3, region};
}

START_TEST(bytes_arrive_whether_or_not_their_region_can_be_pinned)
{
    const td_host_bytes bytes = share();
    const td_host_bytes room = {(char *)bytes.data + LARGE, bytes.size, bytes.region};
    td_job inline_get = get((td_host_bytes){0});

    refuses_pins = _i;
    ck_assert_int_eq(run(put(bytes)), TD_OK);
    ck_assert_int_eq(run(get(room)), TD_OK);
    ck_assert(memcmp(room.data, bytes.data, bytes.size) == 0);
    ck_assert_int_eq(pins > 0, !refuses_pins);

    submit(&inline_get);
    ck_assert_int_eq(finish(&inline_get), TD_OK);
    ck_assert(memcmp(inline_get.result.outputs[0].data, bytes.data, bytes.size) == 0);
    td_job_release(&inline_get);
}
END_TEST

START_TEST(a_job_outlasts_the_copies_that_use_its_bytes)
{
    const td_host_bytes bytes = share();
    td_job pinned = put(bytes);
    td_job staged = get((td_host_bytes){0});

    held = true;
    ck_assert_int_eq(run(put((td_host_bytes){bytes.data, 100, NULL})), TD_OK);
    submit(&staged);
    submit(&pinned);
    assert_stays_open(&pinned);
    ck_assert(td_tensor_cancel(staged.tensor_task));
    assert_stays_open(&staged);

    held = false;
    ck_assert_int_eq(finish_and_release(&staged), TD_CANCELLED);
    ck_assert_int_eq(finish_and_release(&pinned), TD_OK);
}
END_TEST

START_TEST(a_put_that_is_cancelled_half_way_binds_nothing)
{
    static const td_text name = {"x", 1};
    const td_host_bytes bytes = share();
    td_job large = put((td_host_bytes){bytes.data, bytes.size, NULL});
    td_job again = get((td_host_bytes){0});

    ck_assert_int_eq(run(put((td_host_bytes){bytes.data, 100, NULL})), TD_OK);
    held = true;
    submit(&large);
    assert_stays_open(&large);
    ck_assert(td_tensor_cancel(large.tensor_task));
    held = false;
    ck_assert_int_eq(finish_and_release(&large), TD_CANCELLED);
    ck_assert_int_eq(run(again), TD_CANCELLED);

    ck_assert_int_eq(run((td_job){TD_JOB_RESTORE, .names = {&name, 1}}), TD_OK);
    submit(&again);
    ck_assert_int_eq(finish(&again), TD_OK);
    ck_assert_uint_eq(again.result.outputs[0].size, 100);
    ck_assert_uint_eq(td_tensor_service_info(&service, 0).memory_used, TD_BLOCK_ALIGNMENT);
    td_job_release(&again);
}
END_TEST

START_TEST(a_broken_device_fails_every_open_and_later_job)
{
    const td_host_bytes bytes = share();
    td_job jobs[] = {
        {.kind = TD_JOB_SYNC}, put((td_host_bytes){bytes.data, bytes.size, NULL}), get(bytes)};

    held = true;
    for (size_t i = 0; i < TD_COUNT(jobs); i++) {
        submit(&jobs[i]);
    }
    assert_stays_open(&jobs[0]);
    ck_assert_ptr_null(td_tensor_service_failure(&service));

    broken = true;
    for (size_t i = 0; i < TD_COUNT(jobs); i++) {
        ck_assert_int_eq(finish_and_release(&jobs[i]), TD_DEVICE_ERROR);
    }
    ck_assert_str_eq(td_tensor_service_failure(&service)->message, "mock: an illegal address");
    ck_assert_int_eq(run((td_job){TD_JOB_SYNC, .client = 1}), TD_DEVICE_ERROR);
}
END_TEST

static td_text text(const char *string)
{
    return (td_text){string, strlen(string)};
}

static td_status keep_op(const char *name, const char *op, const char *first, int64_t second)
{
    const td_text keep = text(name);
    td_input inputs[] = {
        {TD_INPUT_NAME, .name = text(first)},
        {TD_INPUT_INLINE, .dtype = TD_I64, .shape = {1, {1}},
         .bytes = {&second, sizeof second, NULL}},
    };

    return run((td_job){TD_JOB_OP, .op = {text(op), {inputs, 2}, .to.keep = {&keep, 1}}});
}

static td_status read_name(const char *name)
{
    return run((td_job){TD_JOB_GET, .get = {.name = text(name)}});
}

START_TEST(a_late_error_marks_what_may_stem_from_it)
{
    const td_text bad = text("bad");
    uint8_t bytes[4] = {0};

    ck_assert_int_eq(run(put((td_host_bytes){bytes, sizeof bytes, NULL})), TD_OK);
    ck_assert_int_eq(keep_op("checked", "gather", "x", 1), TD_OK);
    ck_assert_int_eq(run((td_job){.kind = TD_JOB_SYNC}), TD_OK);

    ck_assert_int_eq(keep_op("bad", "gather", "x", 9), TD_OK);
    ck_assert_int_eq(keep_op("derived", "add", "bad", 1), TD_OK);
    ck_assert_int_eq(keep_op("rewritten", "add", "bad", 1), TD_OK);
    ck_assert_int_eq(keep_op("rewritten", "add", "checked", 1), TD_OK);
    ck_assert_int_eq(_i ? read_name("bad") : run((td_job){.kind = TD_JOB_SYNC}),
                     TD_INVALID_ARGUMENT);

    ck_assert_int_eq(run((td_job){.kind = TD_JOB_SYNC}), TD_OK);
    ck_assert_int_eq(read_name("bad"), TD_INVALID_ARGUMENT);
    ck_assert_int_eq(read_name("derived"), TD_INVALID_ARGUMENT);
    ck_assert_int_eq(read_name("checked"), TD_OK);
    ck_assert_int_eq(read_name("rewritten"), TD_OK);

    ck_assert_int_eq(run((td_job){TD_JOB_RESTORE, .names = {&bad, 1}}), TD_OK);
    ck_assert_int_eq(read_name("bad"), TD_NOT_FOUND);
}
END_TEST

static const td_input twice_x[] = {{TD_INPUT_NAME, .name = {"x", 1}},
                                   {TD_INPUT_NAME, .name = {"x", 1}}};

// It is estimated at a millisecond for each byte of "x".
static td_job add_and_keep(void)
{
    static const td_text keep = {"y", 1};

    return (td_job){TD_JOB_OP, .op = {text("add"), {twice_x, 2}, .to.keep = {&keep, 1}}};
}

START_TEST(an_op_past_the_limit_is_refused)
{
    td_job refused = add_and_keep();

    ck_assert_int_eq(run(put((td_host_bytes){.size = 4900})), TD_OK);
    ck_assert_int_eq(run(add_and_keep()), TD_OK);
    ck_assert_int_eq(run(put((td_host_bytes){.size = 5100})), TD_OK);
    submit(&refused);
    ck_assert_int_eq(finish(&refused), TD_TOO_LARGE);
    ck_assert_ptr_nonnull(
        strstr(refused.error.message, "5,101 ms, and the limit is 5,000 (max_op_ms)"));
    ck_assert_int_eq(ops, 1);
    td_job_release(&refused);
}
END_TEST

START_TEST(nothing_is_queued_behind_a_long_op)
{
    td_job first = add_and_keep();
    td_job second = add_and_keep();
    td_job other = put((td_host_bytes){.size = 1});

    ck_assert_int_eq(run(put((td_host_bytes){.size = 300})), TD_OK);
    ck_assert_int_eq(run((td_job){.kind = TD_JOB_SYNC}), TD_OK);
    held = true;
    submit(&first);
    submit(&second);
    ck_assert_int_eq(finish_and_release(&first), TD_OK);
    other.client = 1;
    submit(&other);
    assert_stays_open(&other);
    ck_assert_int_eq(ops, 1);

    ck_assert(td_tensor_cancel(second.tensor_task));
    ck_assert_int_eq(finish_and_release(&second), TD_CANCELLED);
    held = false;
    ck_assert_int_eq(finish_and_release(&other), TD_OK);
    ck_assert_int_eq(ops, 1);
}
END_TEST

START_TEST(a_long_op_does_not_hold_the_span_that_it_was_sent_in)
{
    const td_host_bytes shared = share();
    const td_input input = {TD_INPUT_INLINE, .dtype = TD_U8, .shape = {1, {300}},
                            .bytes = {shared.data, 300, shared.region}};
    const td_input inputs[] = {input, input};
    td_job job = {TD_JOB_OP, .op = {text("add"), {inputs, 2}}};

    held = true;
    submit(&job);
    assert_stays_open(&job);
    ck_assert(td_tensor_uses_spans(job.tensor_task));
    ck_assert_int_eq(ops, 0);
    held = false;
    ck_assert_int_eq(finish(&job), TD_OK);
    ck_assert(!td_tensor_uses_spans(job.tensor_task));
    td_job_release(&job);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("tensor lane");
    TCase *cases = tcase_create("tensor lane");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, start, stop);
    tcase_add_loop_test(cases, bytes_arrive_whether_or_not_their_region_can_be_pinned, 0, 2);
    tcase_add_test(cases, a_job_outlasts_the_copies_that_use_its_bytes);
    tcase_add_test(cases, a_put_that_is_cancelled_half_way_binds_nothing);
    tcase_add_test(cases, a_broken_device_fails_every_open_and_later_job);
    tcase_add_loop_test(cases, a_late_error_marks_what_may_stem_from_it, 0, 2);
    tcase_add_test(cases, an_op_past_the_limit_is_refused);
    tcase_add_test(cases, nothing_is_queued_behind_a_long_op);
    tcase_add_test(cases, a_long_op_does_not_hold_the_span_that_it_was_sent_in);
    suite_add_tcase(suite, cases);
    return suite;
}
