// Describes a step to the GPU in the form that it runs fastest, and puts the results back in order.
#include "engine/backend/cuda/runner.h"
#include "kernels/step/sampling.h"

#define FEW_TILES 32

static const td_step_entry idle_entry = {.row = {-1, -1, -1}, .output = -1};
static const td_packed_entry idle_packed = {.token = -1, .output = -1};

static int coarse_bucket(int count, int most)
{
    int bucket = count > 0 ? 8 : 0;

    while (bucket < count) {
        bucket *= 2;
    }
    return TD_MIN(bucket, most);
}

static int bucket_of_part(int count, int fine_beyond, int most)
{
    return count > fine_beyond ? TD_MIN(td_cuda_bucket(count), most) : coarse_bucket(count, most);
}

// Steps with prefill come in far more sizes than steps without, and idle blocks cost them little.
// That does not hold for an encoder's tiles, which take little time each.
static td_step_size bucket_of(td_step_size size, const td_cuda_memory *memory)
{
    const int rows = td_cuda_padded_rows(memory->capacity, size.rows);
    const int most_outputs =
        memory->shape.vector_width > 0 ? td_most_vectors(memory->capacity) : rows;

    if (size.prefill_tiles == 0) {
        return (td_step_size){rows, rows, 0, size.outputs > 0 ? TD_MIN(rows, most_outputs) : 0};
    }
    return (td_step_size){
        .rows = rows,
        .decode_rows = coarse_bucket(size.decode_rows, rows),
        .prefill_tiles =
            bucket_of_part(size.prefill_tiles, memory->shape.is_encoder ? FEW_TILES : rows, rows),
        .outputs = TD_MIN(bucket_of_part(size.outputs, TD_CUDA_HEAD_ROWS, rows), most_outputs),
    };
}

void td_cuda_describe_idle(td_cuda_step *step, int from_row)
{
    for (int i = from_row; i < step->size.rows; i++) {
        if (step->packed) {
            step->packed[i] = idle_packed;
        } else {
            step->entries[i] = idle_entry;
        }
    }
}

static const td_sampling *sampling_of(const td_cuda_runner *runner, td_row row)
{
    return td_slot_at(runner->base.slots, &runner->model->shape, row.slot).sampling;
}

static bool is_greedy(const td_cuda_runner *runner, td_row row)
{
    const td_sampling *sampling = sampling_of(runner, row);

    return sampling->scale == 0 && !sampling->logprobs && !sampling->masked &&
           !td_is_adjusted(sampling, row.position + 1);
}

static void swap(void *items, size_t size, size_t a, size_t b)
{
    td_candidate held[TD_TOP_STRIDE];

    memcpy(held, (char *)items + a * size, size);
    memmove((char *)items + a * size, (char *)items + b * size, size);
    memcpy((char *)items + b * size, held, size);
}

// If the scoring head is to take the outputs whose next token is given, the others move to the
// front, where the sampler takes them. Returns how many outputs the sampler has.
static int plan_scoring(td_cuda_flight *flight, const td_cuda_runner *runner, td_step_size size)
{
    td_step_entry *entries = flight->step.entries;
    td_cuda_scoring scoring = {
        .outputs = TD_MIN(TD_ROUND_UP(size.outputs, TD_CUDA_HEAD_ROWS),
                          td_cuda_padded_rows(runner->state.memory.capacity, size.rows)),
    };
    int sampled = 0;

    for (int i = 0; i < size.outputs; i++) {
        const td_row row = entries[entries[i].output].row;
        const td_sampling *sampling = sampling_of(runner, row);

        if (row.position + 1 < sampling->known) {
            scoring.top_count = TD_MAX(scoring.top_count, sampling->top_count);
            scoring.stats |= sampling->stats;
        } else {
            flight->places[sampled++] = i;
        }
    }

    const bool scores =
        sampled < size.outputs && td_cuda_can_score_rows(&runner->state, size.outputs - sampled);
    flight->step.scoring = scores ? scoring : (td_cuda_scoring){0};
    flight->sampled = scores ? sampled : 0;
    for (int i = 0; i < flight->sampled; i++) {
        const int32_t row = entries[flight->places[i]].output;

        entries[flight->places[i]].output = entries[i].output;
        entries[i].output = row;
    }
    return scores ? sampled : size.outputs;
}

static int longest_context(const td_step *step)
{
    int longest = 1;

    for (int i = 0; i < step->size.rows; i++) {
        longest = TD_MAX(longest, step->entries[i].row.position + 1);
    }
    return longest;
}

// Returns the size that the step then has.
static td_step_size describe_entries(td_cuda_flight *flight, const td_cuda_runner *runner,
                                     const td_step *step)
{
    td_step_entry *entries = flight->step.entries;
    td_step_size size = step->size;

    memcpy(entries, step->entries, size.rows * sizeof(td_step_entry));
    size.outputs = plan_scoring(flight, runner, size);
    for (td_step_entry *entry = entries; entry < entries + size.outputs; entry++) {
        entry->greedy = is_greedy(runner, entries[entry->output].row);
    }
    flight->step.steered = step->steered;
    flight->step.longest = td_cuda_context_bucket(&runner->state, longest_context(step));
    return size;
}

void td_cuda_describe(td_cuda_flight *flight, const td_cuda_runner *runner, const td_step *step)
{
    td_step_size size = step->size;

    if (flight->step.packed) {
        memcpy(flight->step.packed, step->packed, size.rows * sizeof(td_packed_entry));
    } else {
        size = describe_entries(flight, runner, step);
    }
    flight->step.size = bucket_of(size, &runner->state.memory);
    td_cuda_describe_idle(&flight->step, size.rows);
}

td_step_results td_cuda_collect(const td_cuda_flight *flight)
{
    const td_step_results results = flight->step.results;

    for (int i = flight->sampled - 1; i >= 0; i--) {
        swap(results.chosen, sizeof *results.chosen, i, flight->places[i]);
        swap(results.stats, sizeof *results.stats, i, flight->places[i]);
        swap(results.top, TD_TOP_STRIDE * sizeof *results.top, i, flight->places[i]);
    }
    return results;
}
