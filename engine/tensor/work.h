// The state of the job that a session is working on, and what each kind of job builds it with.
// stages.h says how it advances.
#ifndef TD_TENSOR_WORK_H
#define TD_TENSOR_WORK_H

#include "engine/tensor/forward/prompts.h"
#include "engine/tensor/memory/blocks.h"
#include "engine/tensor/timeslice.h"

typedef struct td_kept td_kept;

// A tensor that a job reads or makes.
typedef struct {
    td_tensor tensor; // with no data until it is placed, unless it is on the device already
    td_block block;   // the job's, until it is bound
    td_transfer transfer;
    bool uploads;
    bool returned;   // in the reply, or in the region that `transfer` names
    bool zeroed;     // when it is placed
    td_kept *keep;   // the name that it will take
    uint64_t number; // the host's bytes, for a number
} td_operand;

typedef enum {
    TD_STAGE_PREPARE,
    TD_STAGE_UPLOAD,
    TD_STAGE_RUN,
    TD_STAGE_DOWNLOAD,
    TD_STAGE_VERIFY,
    TD_STAGE_AWAIT, // the session's timeslices must complete first
    TD_STAGE_COMMIT,
    TD_STAGE_DONE,
} td_stage;

// Zeroed, it is ready for a job.
typedef struct {
    td_tensor_task *task;
    td_timeslice *timeslice;
    td_stage stage;
    size_t cursor;       // within the stage
    bool more;           // set by a `run` that wants to be called again
    bool observes;       // the client will learn that the device has come this far
    bool waits;          // the task ends only when the timeslice completes
    bool may_be_direct;  // if it is small, its kernel may use the staging memory in place
    bool unchecked;      // its results may stem from an error that the device has yet to report
    const char *subject; // the name of the op, for errors in placing
    double seconds;      // that `run` should take, by `prepare`'s estimate
    td_coroutine *coroutine;
    td_error outcome; // of the coroutine

    td_operand *operands; // inputs, and then outputs
    size_t operand_count;
    size_t first_output;

    td_op_call call;        // op; forward has only its model here
    struct td_graph *graph; // graph_define owns it until it commits
    struct td_plan *plan;   // graph_run
    td_prompt_rows prompts; // forward

    // These arrays serve one job after another.
    size_t operand_capacity;
    td_tensor *tensors;
    size_t tensor_capacity;
    td_block *borrowed; // an op's workspace
    size_t borrowed_count;
    size_t borrowed_capacity;
} td_work;

// What differs between kinds of job. Any may be missing.
typedef struct {
    td_status (*prepare)(td_session *session, const td_job *job, td_error *error);
    td_status (*run)(td_session *session, td_error *error);
    td_status (*commit)(td_session *session, const td_job *job, td_error *error);
    void (*abandon)(td_session *session); // after a failure
} td_job_steps;

extern const td_job_steps td_put_steps, td_get_steps, td_free_steps, td_restore_steps, td_op_steps,
    td_sync_steps, td_graph_define_steps, td_graph_run_steps, td_graph_free_steps, td_forward_steps;

// ---- For `prepare` (operands.c) ----

void td_work_destroy(td_work *work);

// Call it first. Operands then stay in place.
td_status td_work_reserve(td_work *work, size_t operands, td_error *error);
td_operand *td_work_add(td_work *work, const td_tensor *tensor);
td_status td_work_add_input(td_session *session, const td_input *input, td_error *error);

// Whether there are destinations for this many outputs.
td_status td_check_destinations(const td_destinations *to, size_t outputs, td_error *error);
td_status td_work_add_output(td_session *session, const td_tensor *tensor,
                             const td_destinations *to, td_error *error);

// Makes the operand come back: `size` bytes, in the reply unless `into` has data.
td_status td_operand_return(td_operand *operand, size_t size, td_host_bytes into, td_error *error);

// Comes before any use of the bytes in this timeslice. It fails if the job may have been answered.
td_status td_work_use_host_bytes(td_work *work, const td_host_bytes *bytes, td_error *error);

td_status td_work_place(td_session *session, bool *direct, td_error *error);

// ---- For `run` (op_call.c) ----

// An op's workspace. What does not fit in `planned` is borrowed from the pool for that one op.
typedef struct {
    td_block planned;
    bool may_not_borrow;
    uint64_t used; // the result
} td_scratch;

// Finds the model that a call names, runs its shape rule, and refuses it if it is too long.
td_status td_check_call(td_session *session, td_op_call *call, td_error *error);
td_status td_run_call(td_session *session, td_op_call *call, td_scratch *scratch, td_error *error);

bool td_op_needs_seed(const td_op *op, const td_attributes *attributes);
int64_t td_new_seed(td_session *session);

// Whether the kernel checks values that only the device has: indices, or a step from an input.
bool td_op_may_fault(const td_op *op, const td_attributes *attributes);

#endif
