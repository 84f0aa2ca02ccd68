// A ring of steps, each with a copy of its results.
#include "tests/faults/overlap.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/step/sampling.h"

#define MOST_ROWS 256

// One step in so many runs early.
#define EARLY_ODDS 4

typedef struct {
    td_runner *runner;
    td_step step;
    td_step_entry entries[MOST_ROWS];
    td_candidate chosen[MOST_ROWS];
    td_candidate top[MOST_ROWS * TD_TOP_STRIDE];
    td_spread stats[MOST_ROWS];
} flight;

static const td_backend *inner;
static flight flights[TD_MAX_STEPS_IN_FLIGHT];
static uint64_t launched, ran, finished;

static td_status run_until(uint64_t count, td_error *error)
{
    for (; ran < count; ran++) {
        flight *next = &flights[ran % TD_MAX_STEPS_IN_FLIGHT];
        const size_t outputs = (size_t)next->step.size.outputs;
        td_step_results results;

        TD_TRY(inner->launch(next->runner, &next->step, error));
        TD_TRY(inner->finish(next->runner, &results, error));
        memcpy(next->chosen, results.chosen, outputs * sizeof *next->chosen);
        memcpy(next->top, results.top, outputs * TD_TOP_STRIDE * sizeof *next->top);
        memcpy(next->stats, results.stats, outputs * sizeof *next->stats);
    }
    return TD_OK;
}

static td_status launch(td_runner *runner, const td_step *step, td_error *error)
{
    flight *next = &flights[launched++ % TD_MAX_STEPS_IN_FLIGHT];

    if (step->size.rows > MOST_ROWS) {
        return td_fail(error, TD_INTERNAL, "TENSORD_OVERLAP takes steps of %d rows", MOST_ROWS);
    }
    next->runner = runner;
    next->step = *step;
    next->step.entries =
        memcpy(next->entries, step->entries, step->size.rows * sizeof *step->entries);
    return td_mix(launched) % EARLY_ODDS == 0 ? run_until(launched, error) : TD_OK;
}

static td_status finish(td_runner *runner, td_step_results *results, td_error *error)
{
    flight *oldest = &flights[finished++ % TD_MAX_STEPS_IN_FLIGHT];

    (void)runner;
    *results =
        (td_step_results){.chosen = oldest->chosen, .top = oldest->top, .stats = oldest->stats};
    return run_until(finished, error);
}

const td_backend *td_overlapping(const td_backend *cpu)
{
    static td_backend overlapping;

    if (!getenv("TENSORD_OVERLAP")) {
        return cpu;
    }
    inner = cpu;
    overlapping = *cpu;
    overlapping.steps_in_flight = TD_MAX_STEPS_IN_FLIGHT;
    overlapping.paces_steps = false;
    overlapping.launch = launch;
    overlapping.finish = finish;
    return &overlapping;
}
