// Guarded buffers, and the two runs of a trial.
#include "tests/ops/runner/trial.h"

#include "kernels/ops/shapes/rules.h"
#include "proto/core/alloc.h"

// Without ASan, the header makes these do nothing.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

#define GUARD 1024
#define TENSOR_ALIGNMENT 16 // and no more, since that is all that kernels are promised
#define NAN_BYTE 0xFF
#define HUGE_BYTE 0x7B
#define MAX_BUFFERS (TD_MAX_OP_INPUTS + 256)
#define COMPARED_AT_ONCE (1 << 20)

typedef struct {
    const char *role;
    int index;
    char *block;
    char *data;
    size_t bytes;
    void *host; // what it holds before the op, if it is an input
} buffer;

typedef struct {
    const test_device *device;
    int filler;
    buffer buffers[MAX_BUFFERS]; // outputs, then inputs, then workspace
    int count;
    int first_workspace;
    int next_workspace;
    bool repeating;
    td_tensor inputs[TD_MAX_OP_INPUTS];
    td_tensor live[TD_ATTRIBUTE_COUNT];
} trial;

static void fill_buffer(const trial *self, const buffer *place)
{
    self->device->fill(place->block, self->filler,
                       (size_t)(place->data - place->block) + place->bytes + GUARD);
    if (place->host) {
        self->device->copy(place->data, place->host, place->bytes);
    }
    ASAN_POISON_MEMORY_REGION(place->block, GUARD);
    ASAN_POISON_MEMORY_REGION(place->data + place->bytes, GUARD);
}

static char *add_buffer(trial *self, buffer place, size_t offset)
{
    if (self->count == MAX_BUFFERS) {
        give_up("too many buffers");
    }
    place.block = self->device->allocate(GUARD + offset + place.bytes + GUARD);
    place.data = place.block + GUARD + offset;
    fill_buffer(self, &place);
    self->buffers[self->count++] = place;
    return place.data;
}

static td_status give_workspace(td_op_call *call, void *pointer_address, size_t bytes,
                                td_error *error)
{
    trial *self = call->workspace_context;
    const int index = self->next_workspace++;

    if (!self->repeating) {
        add_buffer(self, (buffer){"workspace", index - self->first_workspace, .bytes = bytes}, 0);
    } else if (index >= self->count || self->buffers[index].bytes != bytes) {
        return td_fail(error, TD_INTERNAL, "asked for other workspace the second time");
    }
    memcpy(pointer_address, &self->buffers[index].data, sizeof(void *));
    return TD_OK;
}

// The offset of the first byte that differs, or -1.
static int64_t find_difference(const trial *self, const char *data, const char *host, size_t bytes)
{
    static char part[COMPARED_AT_ONCE];

    for (size_t done = 0; done < bytes; done += sizeof part) {
        const size_t size = TD_MIN(bytes - done, sizeof part);

        self->device->copy(part, data + done, size);
        if (memcmp(part, host + done, size) != 0) {
            size_t at = 0;

            while (part[at] == host[done + at]) {
                at++;
            }
            return (int64_t)(done + at);
        }
    }
    return -1;
}

static td_status check_buffer(const trial *self, const buffer *place, td_error *error)
{
    char guard[GUARD];
    const char *harm = NULL;

    memset(guard, self->filler, sizeof guard);
    if (find_difference(self, place->data - GUARD, guard, GUARD) >= 0) {
        harm = "before";
    } else if (find_difference(self, place->data + place->bytes, guard, GUARD) >= 0) {
        harm = "past the end of";
    } else if (place->host && find_difference(self, place->data, place->host, place->bytes) >= 0) {
        harm = "into";
    }
    return harm ? td_fail(error, TD_INTERNAL, "wrote %s %s %d", harm, place->role, place->index)
                : TD_OK;
}

// Does to the buffers what an op with that flaw would have done.
static void misbehave(const trial *self, const td_op_call *call, const char *flaw)
{
    const buffer *output = &self->buffers[0];
    const size_t size = td_dtype_size(call->outputs[0].dtype);
    char *last = output->data + output->bytes - size;
    void (*fill)(void *, int, size_t) = self->device->fill;

    if (strcmp(flaw, "value") == 0) {
        fill(last, 0x3C, size);
    } else if (strcmp(flaw, "unwritten") == 0) {
        fill(last, self->filler, size);
    } else if (strcmp(flaw, "overrun") == 0) {
        fill(last + size, 0, 1);
    } else if (strcmp(flaw, "underrun") == 0) {
        fill(output->data - 1, 0, 1);
    } else if (strcmp(flaw, "input") == 0) {
        fill(call->inputs[0].data, 0x3C, size);
    }
}

static td_status run_once(trial *self, td_op_call call, int variant, const char *flaw,
                          td_error *error)
{
    self->next_workspace = self->first_workspace;

    const td_status status = self->device->run(&call, variant, self->repeating, error);
    for (int i = 0; i < self->count; i++) {
        ASAN_UNPOISON_MEMORY_REGION(self->buffers[i].block, GUARD);
        ASAN_UNPOISON_MEMORY_REGION(self->buffers[i].data + self->buffers[i].bytes, GUARD);
    }
    if (flaw) {
        misbehave(self, &call, flaw);
    }
    for (int i = 0; i < self->count; i++) {
        TD_TRY(check_buffer(self, &self->buffers[i], error));
    }
    return status;
}

static td_number *number_with_id(td_attributes *attributes, td_attribute_id id)
{
    switch (id) {
    case TD_ATTRIBUTE_step:
        return &attributes->step;
    case TD_ATTRIBUTE_value:
        return &attributes->value;
    case TD_ATTRIBUTE_seed:
        return &attributes->seed;
    case TD_ATTRIBUTE_lr:
        return &attributes->lr;
    default:
        give_up("number_with_id lacks an attribute");
    }
}

// Puts the numbers of `given` on the device, and returns attributes that read them there.
static td_attributes make_live(trial *self, td_attributes *given, const td_op *op)
{
    td_attributes live = *given;

    for (int i = 0; i < op->attribute_count; i++) {
        const td_attribute_id id = op->attributes[i].id;

        if (op->attributes[i].may_be_input && given->given >> id & 1) {
            td_number *number = number_with_id(given, id);
            const buffer place = {"attribute", i, .bytes = td_dtype_size(number->dtype),
                                  .host = number->dtype == TD_F64 ? (void *)&number->real
                                                                  : (void *)&number->integer};

            self->live[id] =
                (td_tensor){number->dtype, .data = add_buffer(self, place, TENSOR_ALIGNMENT)};
            *number_with_id(&live, id) = (td_number){.input = {"live", 4}, .live = &self->live[id]};
        }
    }
    return live;
}

static td_status run_twice(trial *self, const td_op_call *host, int variant, const char *flaw,
                           td_error *error)
{
    const td_op *op = td_op_at(host->op);
    td_op_call call = *host;
    td_attributes given = host->attributes;

    for (int i = 0; i < op->output_count; i++) {
        const buffer place = {"output", i, .bytes = td_tensor_bytes(&host->outputs[i])};

        call.outputs[i].data = add_buffer(self, place, TENSOR_ALIGNMENT);
    }
    for (int i = 0; i < host->input_count; i++) {
        const td_tensor *input = &host->inputs[i];
        const buffer place = {"input", i, .bytes = td_tensor_bytes(input), .host = input->data};

        self->inputs[i] = *input;
        if (td_is_present(input)) {
            self->inputs[i].data = add_buffer(self, place, TENSOR_ALIGNMENT);
        }
    }

    const td_attributes live = make_live(self, &given, op);
    self->first_workspace = self->count;
    call.inputs = self->inputs;
    call.workspace = give_workspace;
    call.workspace_context = self;
    TD_TRY(run_once(self, call, variant, flaw, error));
    for (int i = 0; i < op->output_count; i++) {
        self->device->copy(host->outputs[i].data, call.outputs[i].data, self->buffers[i].bytes);
    }

    self->repeating = true;
    self->filler = HUGE_BYTE;
    for (int i = 0; i < self->count; i++) {
        fill_buffer(self, &self->buffers[i]);
    }
    call.attributes = live;
    TD_TRY(run_once(self, call, variant, flaw, error));
    for (int i = 0; i < op->output_count; i++) {
        const int64_t at = find_difference(self, call.outputs[i].data, host->outputs[i].data,
                                           self->buffers[i].bytes);

        if (at >= 0) {
            return td_fail(error, TD_INTERNAL,
                           "element %lld of output %d differs between two runs: it is unwritten, "
                           "or made from old bytes, or made in no fixed order",
                           (long long)(at / (int64_t)td_dtype_size(call.outputs[i].dtype)), i);
        }
    }
    return TD_OK;
}

td_status run_trial(const td_op_call *call, const test_device *device, int variant,
                    const char *flaw, td_error *error)
{
    trial *self = TD_NEW(trial, 1);

    if (!self) {
        return td_fail_memory(error);
    }
    self->device = device;
    self->filler = NAN_BYTE;

    const td_status status = run_twice(self, call, variant, flaw, error);
    for (int i = 0; i < self->count; i++) {
        device->release(self->buffers[i].block);
    }
    td_free(self);
    return status;
}
