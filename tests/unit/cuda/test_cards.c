// What the host's code does with cards of each kind. The CUDA runtime is a mock, so none is needed.
#include <check.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/backend/cuda/runner.h"
#include "engine/backend/lane.h"
#include "engine/pool/devices.h"
#include "kernels/cuda/common/stream_memory.h"
#include "kernels/cuda/step/kernel_table.h"
#include "tests/faults/allocations.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

// ---- The mock. deploy/make/cuda_tests.mk has the linker put it in the runtime's place ----

#define HANDLE(type) ((type)(void *)&machine)
#define CARD_BYTES (1 << 20)

static struct {
    int capabilities[4]; // such as 86, and 0 after the last card
    bool has_pools;
    char calls[512]; // those about device memory, in their order
} machine;

static cudaError_t note(const char *call)
{
    const size_t size = strlen(machine.calls);

    snprintf(machine.calls + size, sizeof machine.calls - size, "%s%s", size ? " " : "", call);
    return cudaSuccess;
}

static cudaError_t note_pooled(const char *call)
{
    ck_assert_msg(machine.has_pools, "%s needs memory pools", call);
    return note(call);
}

static cudaError_t take(void **block, size_t size)
{
    *block = size > CARD_BYTES ? NULL : malloc(size);
    return *block ? cudaSuccess : cudaErrorMemoryAllocation;
}

static int attribute_of(enum cudaDeviceAttr name, int ordinal)
{
    return name == cudaDevAttrComputeCapabilityMajor   ? machine.capabilities[ordinal] / 10
           : name == cudaDevAttrComputeCapabilityMinor ? machine.capabilities[ordinal] % 10
           : name == cudaDevAttrMemoryPoolsSupported   ? machine.has_pools
                                                       : 0;
}

static int card_count(void)
{
    int count = 0;

    while (machine.capabilities[count]) {
        count++;
    }
    return count;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(bugprone-reserved-identifier, misc-unused-parameters)
#define MOCK(name, parameters, ...)                                                                \
    WRAP(cudaError_t, name, parameters)                                                            \
    {                                                                                              \
        return (__VA_ARGS__);                                                                      \
    }

// clang-format off
MOCK(cudaDriverGetVersion, (int *version), *version = CUDART_VERSION, cudaSuccess)
MOCK(cudaGetDeviceCount, (int *count), *count = card_count(), cudaSuccess)
MOCK(cudaGetDevice, (int *ordinal), *ordinal = 0, cudaSuccess)
MOCK(cudaSetDevice, (int ordinal), cudaSuccess)
MOCK(cudaGetLastError, (void), cudaSuccess)
MOCK(cudaDeviceGetAttribute, (int *value, enum cudaDeviceAttr name, int ordinal),
     *value = attribute_of(name, ordinal), cudaSuccess)
MOCK(cudaDeviceGetStreamPriorityRange, (int *lowest, int *highest), *lowest = 0, cudaSuccess)
MOCK(cudaStreamCreateWithPriority, (cudaStream_t *stream, unsigned flags, int priority),
     *stream = HANDLE(cudaStream_t), cudaSuccess)
MOCK(cudaStreamDestroy, (cudaStream_t stream), cudaSuccess)
MOCK(cudaEventCreateWithFlags, (cudaEvent_t *event, unsigned flags), cudaSuccess)
MOCK(cudaMallocHost, (void **block, size_t size), cudaSuccess)
MOCK(cudaFreeHost, (void *block), cudaSuccess)

MOCK(cudaStreamSynchronize, (cudaStream_t stream), note("wait"))
MOCK(cudaMemsetAsync, (void *to, int byte, size_t size, cudaStream_t stream), note("zero"))
MOCK(cudaMalloc, (void **block, size_t size), note("malloc"), take(block, size))
MOCK(cudaFree, (void *block), free(block), note("free"))
MOCK(cudaMallocAsync, (void **block, size_t size, cudaStream_t stream),
     note_pooled("malloc-async"), take(block, size))
MOCK(cudaMallocFromPoolAsync, (void **block, size_t size, cudaMemPool_t pool, cudaStream_t stream),
     note_pooled("malloc-from-pool"), take(block, size))
MOCK(cudaFreeAsync, (void *block, cudaStream_t stream), free(block), note_pooled("free-async"))
MOCK(cudaMemPoolCreate, (cudaMemPool_t *pool, const struct cudaMemPoolProps *properties),
     *pool = HANDLE(cudaMemPool_t), note_pooled("create"))
MOCK(cudaMemPoolSetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value),
     note_pooled("set"))
MOCK(cudaMemPoolGetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value),
     *(uint64_t *)value = CARD_BYTES, note_pooled("get"))
MOCK(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t keep), note_pooled("trim"))
MOCK(cudaMemPoolDestroy, (cudaMemPool_t pool), note_pooled("destroy"))
// clang-format on

WRAP(td_status, td_gemm_open, (struct td_gemm * *opened, td_error *error))
{
    return TD_OK;
}
// NOLINTEND(bugprone-reserved-identifier, misc-unused-parameters)
#pragma GCC diagnostic pop

// ---- Cards that are too old ----

#define TOO_OLD(ordinal, capability)                                                               \
    "cuda:" #ordinal " has compute capability " #capability ", and tensord needs 8.0"

static const struct {
    int capabilities[4];
    const char *setting;
    const char *outcome;
} choices[] = {
    {{80, 120}, "auto", "cuda:0 cuda:1"},
    {{75, 86}, "auto", "cuda:1, without " TOO_OLD(0, 7.5)},
    {{61, 90, 75}, "cpu,cuda", "cpu:0 cuda:1, without " TOO_OLD(0, 6.1) "; " TOO_OLD(2, 7.5)},
    {{75, 86}, "cuda:1", "cuda:1"},
    {{75, 86}, "cuda:1,cuda:0", "--device cuda:1,cuda:0: " TOO_OLD(0, 7.5)},
    {{75}, "cpu,cuda", "--device cpu,cuda: " TOO_OLD(0, 7.5)},
    {{75}, "auto", "cpu:0, because " TOO_OLD(0, 7.5)},
};

static void describe(FILE *out, const td_device_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        fprintf(out, "%s%s:%d", i ? " " : "",
                list->items[i].backend == &td_cpu_backend ? "cpu" : "cuda", list->items[i].ordinal);
    }
    if (list->skipped.status != TD_OK) {
        fprintf(out, ", without %s", list->skipped.message);
    }
    if (list->fallback.status != TD_OK) {
        fprintf(out, ", because %s", list->fallback.message);
    }
}

START_TEST(an_old_card_is_refused_only_if_it_is_named_or_alone)
{
    td_device_list list;
    td_error error;
    char outcome[1024];
    FILE *out = fmemopen(outcome, sizeof outcome, "w");

    memcpy(machine.capabilities, choices[_i].capabilities, sizeof machine.capabilities);
    if (td_choose_devices(&list, choices[_i].setting, &error) == TD_OK) {
        describe(out, &list);
    } else {
        fputs(error.message, out);
    }
    fclose(out);
    ck_assert_str_eq(outcome, choices[_i].outcome);
}

// ---- Memory pools ----

START_TEST(tensors_have_memory_with_pools_or_without)
{
    const td_lane_backend *backend = &td_cuda_lane_backend;
    const td_cuda_device device = {0};
    td_lane *lane;
    td_error error;
    void *block;
    void *too_large;

    machine.has_pools = _i;
    ck_assert_int_eq(backend->open(&lane, &device.base, 1, &error), TD_OK);
    ck_assert_int_eq(backend->allocate(lane, &block, 512, &error), TD_OK);
    expect_failure(backend->allocate(lane, &too_large, CARD_BYTES + 1, &error), &error,
                   TD_OUT_OF_MEMORY, "no room");
    ck_assert_uint_eq(backend->reserved(lane), machine.has_pools ? CARD_BYTES : 512);
    backend->release(lane, block, 512);
    backend->trim(lane, 0, true);
    ck_assert_uint_eq(backend->reserved(lane), machine.has_pools ? CARD_BYTES : 0);
    backend->close(lane);

    ck_assert_str_eq(machine.calls, machine.has_pools
                                        ? "create set malloc-from-pool zero malloc-from-pool get "
                                          "free-async wait trim get wait destroy"
                                        : "malloc zero malloc wait free wait");
}

// As the load of a U-Net and the trials of cuDNN's plans take it.
START_TEST(scratch_has_memory_with_pools_or_without)
{
    td_stream_memory memory;
    void *block;

    machine.has_pools = _i;
    ck_assert_int_eq(td_stream_memory_init(&memory, HANDLE(cudaStream_t)), cudaSuccess);
    ck_assert_int_eq(td_stream_allocate(&memory, &block, 512), cudaSuccess);
    td_stream_free(&memory, block);
    ck_assert_str_eq(machine.calls,
                     machine.has_pools ? "malloc-async free-async" : "malloc wait free");
}

// ---- Kernels ----

static const td_cuda_lane cards_other_than_hopper[] = {
    {.multiprocessors = 84, .shared_memory = 99 << 10},                             // 8.6
    {.multiprocessors = 148, .shared_memory = 227 << 10, .dependent_launch = true}, // 10.0
    {.multiprocessors = 170, .shared_memory = 99 << 10, .dependent_launch = true},  // 12.0
};

START_TEST(other_cards_stream_few_rows_and_get_no_kernel_of_hoppers)
{
    const td_weight matrices[] = {
        {.rows = 16384, .columns = 2048},
        {.rows = 2048, .columns = 8192},
        {.rows = 128256, .columns = 2048, .format = TD_INT4_32},
    };
    const td_cuda_state state = {
        .lane = &cards_other_than_hopper[_i],
        .memory.shape = {.dtype = TD_BF16, .width = 2048, .head_size = 64},
        .weights = matrices,
    };
    const td_step_op ops[] = {
        {.kind = TD_STEP_LINEAR, .matrix = 0, .sink = TD_TO_HIDDEN},
        {.kind = TD_STEP_LINEAR, .matrix = 1, .sink = TD_TO_RESIDUAL},
        {.kind = TD_STEP_HEAD, .matrix = 2, .sink = TD_TO_LOGITS},
    };

    for (size_t i = 0; i < TD_COUNT(ops); i++) {
        for (int rows = 1; rows <= 4096; rows *= 2) {
            const char *name =
                td_cuda_choose_kernel((td_cuda_call){&state, &ops[i], .rows = rows})->name;

            ck_assert_msg(strcmp(name, "streamed") == 0 ||
                              (rows > 8 && strcmp(name, "cublaslt") == 0),
                          "op %zu of %d rows runs '%s'", i, rows, name);
        }
    }
}

static void expect_no_widening(const td_cuda_lane *card, td_weight head, bool deterministic)
{
    const td_step_op op = {.kind = TD_STEP_HEAD, .sink = TD_TO_LOGITS};
    const td_cuda_state state = {
        .lane = card,
        .memory.shape = {.dtype = TD_BF16, .width = head.columns, .head_size = 64},
        .weights = &head,
        .deterministic = deterministic,
    };

    for (int rows = 1; rows <= 1024; rows += rows < 16 ? 1 : rows) {
        const char *name = td_cuda_choose_kernel((td_cuda_call){&state, &op, .rows = rows})->name;

        if (strcmp(name, "streamed") != 0 && strcmp(name, "slim") != 0) {
            ck_abort_msg("%d rows of %d in format %d run '%s'", rows, head.columns, head.format,
                         name);
        }
    }
}

// A model has no room for a plain copy of its head.
START_TEST(a_quantized_head_is_read_as_it_is_on_every_card)
{
    const td_cuda_lane *card = &cards_other_than_hopper[_i];

    for (td_weight_format format = TD_INT4_32; format <= TD_INT8_16_OFFSET; format++) {
        for (int width = 64; width <= 16384; width += 64) {
            const td_weight head = {.rows = 151936, .columns = width, .format = format};

            expect_no_widening(card, head, false);
            expect_no_widening(card, head, true);
        }
    }
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("cards");
    TCase *tests = tcase_create("cards");

    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, an_old_card_is_refused_only_if_it_is_named_or_alone, 0,
                        TD_COUNT(choices));
    tcase_add_loop_test(tests, tensors_have_memory_with_pools_or_without, 0, 2);
    tcase_add_loop_test(tests, scratch_has_memory_with_pools_or_without, 0, 2);
    tcase_add_loop_test(tests, other_cards_stream_few_rows_and_get_no_kernel_of_hoppers, 0,
                        TD_COUNT(cards_other_than_hopper));
    tcase_add_loop_test(tests, a_quantized_head_is_read_as_it_is_on_every_card, 0,
                        TD_COUNT(cards_other_than_hopper));
    suite_add_tcase(suite, tests);
    return suite;
}
