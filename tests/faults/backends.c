// Stands between the engine and each back end's table. A daemon may use only one kind of device.
#include "engine/backend/lane.h"
#include "tests/faults/illegal_access.h"
#include "tests/faults/overlap.h"
#include "tests/faults/points.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern const td_backend __real_td_cpu_backend, __real_td_cuda_backend;
td_backend __wrap_td_cpu_backend, __wrap_td_cuda_backend;
// NOLINTEND(bugprone-reserved-identifier)

static const td_backend *real;
static td_lane_backend wrapped_lane;
static atomic_bool is_broken;

static td_status visit(td_status failure, bool is_due, td_error *error)
{
    if (td_visit(TD_AT_BACKEND) || is_due) {
        if (failure == TD_DEVICE_ERROR && td_faults_are_sticky()) {
            is_broken = true;
        }
        return td_fail(error, failure, "a planted fault");
    }
    return TD_OK;
}

// Whether a failure that is due is to be a real illegal access, and not only a status.
#define STRAYS(is_due) (TD_WITH_CUDA && (is_due) && !real->lane->is_host && td_faults_are_sticky())

static td_status may_run_out(td_error *error)
{
    return visit(TD_OUT_OF_MEMORY, false, error);
}

static td_status may_fault(td_error *error)
{
    return visit(TD_DEVICE_ERROR, false, error);
}

// ---- The lane for tensors ----

static td_status open_lane(td_lane **lane, const td_device *device, int threads, td_error *error)
{
    TD_TRY(may_run_out(error));
    TD_TRY(real->lane->open(lane, device, threads, error));
    (*lane)->backend = &wrapped_lane;
    return TD_OK;
}

static td_status allocate(td_lane *lane, void **block, size_t size, td_error *error)
{
    TD_TRY(may_run_out(error));
    return real->lane->allocate(lane, block, size, error);
}

static td_status copy(td_lane *lane, void *to, const void *from, size_t size, td_error *error)
{
    TD_TRY(may_fault(error));
    return real->lane->copy(lane, to, from, size, error);
}

static td_status zero(td_lane *lane, void *to, size_t size, td_error *error)
{
    TD_TRY(may_fault(error));
    return real->lane->zero(lane, to, size, error);
}

static td_status run(td_lane *lane, td_op_call *call, td_error *error)
{
    const bool is_due = td_visit(TD_AT_OP);

    if (STRAYS(is_due)) {
        TD_TRY(real->lane->run(lane, call, error));
        td_fault_in_op(call);
        return TD_OK;
    }
    TD_TRY(visit(TD_DEVICE_ERROR, is_due, error));
    return real->lane->run(lane, call, error);
}

static td_status mark(td_lane *lane, int index, td_error *error)
{
    TD_TRY(may_fault(error));
    return real->lane->mark(lane, index, error);
}

static td_status poll_mark(td_lane *lane, int index, bool *reached, td_error *error)
{
    TD_TRY(real->lane->poll(lane, index, reached, error));
    return *reached ? may_fault(error) : TD_OK;
}

static td_status check(td_lane *lane, td_error *error)
{
    if (is_broken) {
        return td_fail(error, TD_DEVICE_ERROR, "a planted fault");
    }
    return real->lane->check ? real->lane->check(lane, error) : TD_OK;
}

static bool pin(td_lane *lane, void *host, size_t size)
{
    return !td_visit(TD_AT_BACKEND) && real->lane->pin(lane, host, size);
}

static td_status capture(td_lane *lane, td_recording **recording, td_lane_work *work, void *context,
                         td_error *error)
{
    TD_TRY(may_run_out(error));
    return real->lane->capture(lane, recording, work, context, error);
}

static td_status replay(td_lane *lane, td_recording *recording, td_error *error)
{
    TD_TRY(visit(TD_DEVICE_ERROR, td_visit(TD_AT_OP), error));
    return real->lane->replay(lane, recording, error);
}

static td_lane_backend wrap_lane(td_lane_backend lane)
{
    lane.open = open_lane;
    lane.allocate = allocate;
    lane.copy = copy;
    lane.zero = zero;
    lane.run = run;
    lane.check = check;
    lane.mark = lane.mark ? mark : NULL;
    lane.poll = lane.poll ? poll_mark : NULL;
    lane.pin = lane.pin ? pin : NULL;
    lane.capture = lane.capture ? capture : NULL;
    lane.replay = lane.replay ? replay : NULL;
    return lane;
}

// ---- Models ----

static td_status load(td_runner **runner, td_device *device, const td_model *model,
                      td_capacity capacity, const atomic_bool *cancelled, td_error *error)
{
    const bool is_due = td_visit(TD_AT_LOAD);

    if (STRAYS(is_due)) {
        td_fault_in_load(device);
    } else {
        TD_TRY(visit(td_faults_are_sticky() ? TD_DEVICE_ERROR : TD_OUT_OF_MEMORY, is_due, error));
    }
    return real->load(runner, device, model, capacity, cancelled, error);
}

static td_status admit(td_runner *runner, int slot, int token_count, td_error *error)
{
    TD_TRY(may_fault(error));
    return real->admit(runner, slot, token_count, error);
}

static td_status launch(td_runner *runner, const td_step *step, td_error *error)
{
    const bool is_due = td_visit(TD_AT_STEP);

    if (STRAYS(is_due)) {
        td_fault_in_step(runner);
    } else {
        TD_TRY(visit(TD_DEVICE_ERROR, is_due, error));
    }
    return real->launch(runner, step, error);
}

static td_status finish(td_runner *runner, td_step_results *results, td_error *error)
{
    TD_TRY(may_fault(error));
    return real->finish(runner, results, error);
}

// ---- Devices ----

static td_status open_device(const td_backend *inner, const td_backend *outer, td_device **device,
                             int ordinal, int threads, td_error *error)
{
    if (!real) {
        real = inner;
        wrapped_lane = wrap_lane(*inner->lane);
    } else if (real != inner) {
        return td_fail(error, TD_UNSUPPORTED, "the test build takes one kind of device at a time");
    }
    TD_TRY(may_run_out(error));
    TD_TRY(real->open(device, ordinal, threads, error));
    (*device)->backend = outer;
    return TD_OK;
}

static td_status open_cpu(td_device **device, int ordinal, int threads, td_error *error)
{
    return open_device(td_overlapping(&__real_td_cpu_backend), &__wrap_td_cpu_backend, device,
                       ordinal, threads, error);
}

#if TD_WITH_CUDA
static td_status open_cuda(td_device **device, int ordinal, int threads, td_error *error)
{
    return open_device(&__real_td_cuda_backend, &__wrap_td_cuda_backend, device, ordinal, threads,
                       error);
}
#endif

static td_backend wrap(td_backend backend)
{
    backend.lane = &wrapped_lane;
    backend.load = load;
    backend.admit = admit;
    backend.launch = launch;
    backend.finish = finish;
    return backend;
}

__attribute__((constructor)) static void wrap_backends(void)
{
    __wrap_td_cpu_backend = wrap(*td_overlapping(&__real_td_cpu_backend));
    __wrap_td_cpu_backend.open = open_cpu;
#if TD_WITH_CUDA
    __wrap_td_cuda_backend = wrap(__real_td_cuda_backend);
    __wrap_td_cuda_backend.open = open_cuda;
#endif
}
