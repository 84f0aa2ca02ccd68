// Long stretches of an input are read in place. A short row that repeats is laid out once, and
// all else is collected for each run.
#include "kernels/cpu/ops/broadcast.h"

#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/vectorize.h"

// A stretch of the innermost axis that is worth a run of its own.
#define LONG_STRETCH 256

// Bytes that `repeat` writes at a time, and so may write past its end.
#define SPLAT 64

typedef struct {
    void *out;
    const void *in;
    int64_t count;
    int64_t times;
    size_t size;
} repetition;

#define REPEAT(type)                                                                               \
    for (int64_t i = 0; i < run.count; i++) {                                                      \
        const type element = ((const type *)run.in)[i];                                            \
        type *out = (type *)run.out + i * run.times;                                               \
                                                                                                   \
        for (int64_t at = 0; at < run.times; at += SPLAT / sizeof(type)) {                         \
            TD_SIMD for (size_t j = 0; j < SPLAT / sizeof(type); j++)                              \
            {                                                                                      \
                out[at + j] = element;                                                             \
            }                                                                                      \
        }                                                                                          \
    }

// Writes each of `count` elements `times` times.
TD_INLINE void loops(const repetition run)
{
    if (run.size == 1) {
        REPEAT(uint8_t)
    } else if (run.size == 2) {
        REPEAT(uint16_t)
    } else if (run.size == 4) {
        REPEAT(uint32_t)
    } else {
        REPEAT(uint64_t)
    }
}

TD_VECTORIZE(repeat, loops, repetition)

// Goes `count` places along an axis, to its end at most.
static void advance(td_operand *self, int axis, int64_t count)
{
    const td_walk *walk = &self->walk;

    for (; axis < walk->rank; axis++, count = 1) {
        self->place[axis] += count;
        self->offset += count * walk->strides[0][axis];
        if (self->place[axis] < walk->dims[axis]) {
            return;
        }
        self->offset -= walk->dims[axis] * walk->strides[0][axis];
        self->place[axis] = 0;
    }
}

// Copies elements as they are stored. Of the two innermost axes, one repeats and one does not.
static void collect(char *out, td_operand *self, int64_t count)
{
    const td_walk *walk = &self->walk;
    const int64_t size = (int64_t)td_dtype_size(self->tensor->dtype);

    while (count > 0) {
        const char *in = (const char *)self->tensor->data + self->offset * size;
        const int64_t length = TD_MIN(count, walk->dims[0] - self->place[0]);
        const bool is_whole = length == walk->dims[0] && walk->rank > 1;
        const int64_t rows = is_whole ? TD_MIN(count / length, walk->dims[1] - self->place[1]) : 1;

        if (walk->strides[0][0] == 1) {
            td_copy_blocks(&(td_blocks){out, length * size, in, 0, rows, length * size, NULL});
        } else {
            repeat(self->lane, (repetition){out, in, rows, length, (size_t)size});
        }
        advance(self, is_whole, is_whole ? rows : length);
        out += rows * length * size;
        count -= rows * length;
    }
}

// The length of a row that repeats often enough to be laid out, or 0.
static int64_t period_of(const td_operand *self)
{
    const td_walk *walk = &self->walk;

    if (walk->rank == 1) {
        return td_element_count(self->tensor) == 1;
    }
    return walk->strides[0][0] == 1 && walk->dims[0] <= TD_RUN &&
                   (walk->rank == 2 || walk->dims[0] * walk->dims[1] >= (int64_t)4 * TD_RUN)
               ? walk->dims[0]
               : 0;
}

// Fills the buffer with the row that begins at `start`, so that a run may begin anywhere in it.
static void lay_out(td_operand *self, int64_t start)
{
    const td_walk *walk = &self->walk;
    const int64_t repeated = walk->dims[0] * (walk->rank > 1 ? walk->dims[1] : 1);
    const size_t size = td_dtype_size(self->dtype);
    const size_t bytes = TD_MIN(repeated, TD_RUN + self->period) * size;
    char *buffer = (char *)self->buffer;

    td_read_run_as(self->lane, buffer, self->dtype, self->tensor, start, self->period);
    for (size_t done = self->period * size; done < bytes; done *= 2) {
        memcpy(buffer + done, buffer, TD_MIN(done, bytes - done));
    }
    self->laid_out = start;
}

static const void *read_laid_out(td_operand *self, int64_t count)
{
    const int64_t within = self->place[0] % self->period;

    if (self->laid_out != self->offset - within) {
        lay_out(self, self->offset - within);
    }
    if (self->walk.rank > 1) {
        self->place[0] = (within + count) % self->period;
        self->offset += self->place[0] - within;
        advance(self, 1, (within + count) / self->period);
    }
    return (const char *)self->buffer + within * td_dtype_size(self->dtype);
}

void td_open_operand(td_operand *self, const td_op_call *call, int input, td_dtype dtype,
                     int64_t first)
{
    const td_tensor *y = &call->outputs[0];
    const td_walk *walk = &self->walk;

    self->lane = call->cpu;
    self->tensor = &call->inputs[input];
    self->dtype = dtype;
    self->gives_one = false;
    self->walk = td_plan_walk(&y->shape, self->tensor, 1);
    self->offset = td_walk_offset(walk, 0, first);
    for (int axis = 0; axis < walk->rank; first /= walk->dims[axis++]) {
        self->place[axis] = first % walk->dims[axis];
    }

    self->period = period_of(self);
    self->laid_out = -1;
}

bool td_give_one(td_operand *self)
{
    return self->gives_one = self->walk.strides[0][0] == 0 && self->walk.dims[0] >= LONG_STRETCH;
}

int64_t td_operand_reach(const td_operand *self, int64_t wanted)
{
    const td_walk *walk = &self->walk;
    const bool stops = !self->period && walk->strides[0][0] == 1 && walk->dims[0] >= LONG_STRETCH;

    if (self->gives_one) {
        return TD_MIN(wanted, walk->dims[0] - self->place[0]);
    }
    if (self->period && walk->rank > 1) {
        wanted = TD_MIN(wanted, (walk->dims[1] - self->place[1]) * self->period - self->place[0]);
    }
    wanted = stops ? TD_MIN(wanted, walk->dims[0] - self->place[0]) : wanted;
    return stops && self->tensor->dtype == self->dtype ? wanted : TD_MIN(wanted, TD_RUN);
}

const void *td_read_operand(td_operand *self, int64_t count)
{
    const td_walk *walk = &self->walk;
    const int64_t offset = self->offset;

    if (self->gives_one) {
        advance(self, 0, count);
        return td_view_run(self->lane, self->buffer, self->dtype, self->tensor, offset, 1);
    }
    if (self->period) {
        return read_laid_out(self, count);
    }
    if (walk->strides[0][0] == 1 && self->place[0] + count <= walk->dims[0]) {
        advance(self, 0, count);
        return td_view_run(self->lane, self->buffer, self->dtype, self->tensor, offset, count);
    }

    _Alignas(64) char stored[sizeof(td_run) + SPLAT];
    char *collected = self->tensor->dtype == self->dtype ? (char *)self->buffer : stored;

    collect(collected, self, count);
    td_convert_run(self->lane, self->buffer, self->dtype, collected, self->tensor->dtype, count);
    return self->buffer;
}
