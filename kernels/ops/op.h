// Tensor ops: one table, and one form of call for all of them.
//
// An op is a row of ops.def. Its family has three functions: a shape rule, which makes every check
// and runs on the host, and one that does the arithmetic for each back end.
#ifndef TD_OPS_OP_H
#define TD_OPS_OP_H

#include "kernels/step/model.h"
#include "proto/core/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_MAX_OP_OUTPUTS 3
#define TD_MAX_OP_INPUTS 1024

typedef enum {
#define TD_OP(name, ...) TD_OP_##name,
#include "kernels/ops/ops.def"
#undef TD_OP
    TD_OP_COUNT
} td_op_id;

// ---- Attributes ----

typedef struct {
    int count;
    double values[TD_MAX_RANK];
} td_reals;

// An attribute as a client gave it.
typedef struct {
    td_text name;
    enum {
        TD_GIVEN_BOOL,
        TD_GIVEN_INTEGER, // one above INT64_MAX wraps, and sets `is_unsigned`
        TD_GIVEN_REAL,
        TD_GIVEN_TEXT,
        TD_GIVEN_INTEGERS,
        TD_GIVEN_REALS, // a list of numbers, of which some are not integers
        TD_GIVEN_INPUT, // {input: name}, in a graph; `text` is the name
    } form;
    int64_t integer; // also a bool
    bool is_unsigned;
    double real;
    td_text text;
    union {
        td_shape integers;
        td_reals reals;
    };
} td_given_attribute;

// A number that a graph may take from one of its inputs, and so change from run to run.
typedef struct {
    double real;
    int64_t integer;
    td_dtype dtype;        // as it was given: f64, i64 or bool; none for an input
    td_text input;         // the input's name, or no data
    const td_tensor *live; // then, that input: one element on the device, to read in place of these
} td_number;

// The last three are one method. Two of them also say how many spatial axes there are.
typedef enum {
    TD_NO_INTERPOLATION,
    TD_NEAREST,
    TD_LINEAR,
    TD_BILINEAR,
    TD_TRILINEAR,
} td_upsampling;

extern const char *const td_upsampling_names[];

// TD_NO_INTERPOLATION for an unknown name.
td_upsampling td_upsampling_named(td_text name);

// Every attribute that any op takes. Those of other ops are zero. A shape rule may rewrite them in
// a normal form for the kernels, such as an axis counted from the front.
typedef struct {
    uint64_t given; // a bit for each td_attribute_id that has a value, its own or a default
    int64_t axis;
    td_shape axes;
    td_shape shape;
    bool keepdims;
    double correction;
    double eps;
    double scale;
    bool causal;
    td_dtype dtype;
    td_dtype out_dtype;
    bool trans_a;
    bool trans_b;
    bool tf32;
    td_activation activation;
    td_text model;
    int64_t layer;
    int64_t heads;
    int64_t start;
    int64_t stop;
    td_number step;
    int64_t k;
    td_number value;
    td_number seed;
    td_number lr;
    double beta1;
    double beta2;
    double weight_decay;
    bool upper;
    bool trans;
    td_shape stride;
    td_shape padding;
    td_shape output_padding;
    td_shape dilation;
    td_shape kernel_size;
    int64_t groups;
    bool ceil_mode;
    bool count_include_pad;
    bool training;
    double momentum;
    td_shape size;
    td_reals scale_factor;
    td_upsampling mode;
    td_upsampling upsample;
    bool align_corners;
} td_attributes;

typedef enum {
    TD_ATTRIBUTE_axis,
    TD_ATTRIBUTE_axes,
    TD_ATTRIBUTE_shape,
    TD_ATTRIBUTE_keepdims,
    TD_ATTRIBUTE_correction,
    TD_ATTRIBUTE_eps,
    TD_ATTRIBUTE_scale,
    TD_ATTRIBUTE_causal,
    TD_ATTRIBUTE_dtype,
    TD_ATTRIBUTE_out_dtype,
    TD_ATTRIBUTE_trans_a,
    TD_ATTRIBUTE_trans_b,
    TD_ATTRIBUTE_tf32,
    TD_ATTRIBUTE_activation,
    TD_ATTRIBUTE_model,
    TD_ATTRIBUTE_layer,
    TD_ATTRIBUTE_heads,
    TD_ATTRIBUTE_start,
    TD_ATTRIBUTE_stop,
    TD_ATTRIBUTE_step,
    TD_ATTRIBUTE_k,
    TD_ATTRIBUTE_value,
    TD_ATTRIBUTE_seed,
    TD_ATTRIBUTE_lr,
    TD_ATTRIBUTE_beta1,
    TD_ATTRIBUTE_beta2,
    TD_ATTRIBUTE_weight_decay,
    TD_ATTRIBUTE_upper,
    TD_ATTRIBUTE_trans,
    TD_ATTRIBUTE_stride,
    TD_ATTRIBUTE_padding,
    TD_ATTRIBUTE_output_padding,
    TD_ATTRIBUTE_dilation,
    TD_ATTRIBUTE_kernel_size,
    TD_ATTRIBUTE_groups,
    TD_ATTRIBUTE_ceil_mode,
    TD_ATTRIBUTE_count_include_pad,
    TD_ATTRIBUTE_training,
    TD_ATTRIBUTE_momentum,
    TD_ATTRIBUTE_size,
    TD_ATTRIBUTE_scale_factor,
    TD_ATTRIBUTE_mode,
    TD_ATTRIBUTE_upsample,
    TD_ATTRIBUTE_align_corners,
    TD_ATTRIBUTE_COUNT
} td_attribute_id;

#define TD_HAS_ATTRIBUTE(attributes, name) (((attributes)->given >> TD_ATTRIBUTE_##name & 1) != 0)

// ---- A call ----

// What a GPU kernel found wrong with an index, with adamw's step, or with a pass's results. It is
// in host memory that the device can write.
typedef struct td_fault {
    int32_t raised;
    int32_t op; // a td_op_id
    int64_t index;
    int64_t size; // of the axis
} td_fault;

typedef struct td_op_call td_op_call;

struct td_op_call {
    // For the shape rule. `inputs` has every input that the op declares, absent ones too.
    td_op_id op;
    const td_tensor *inputs;
    int input_count;
    td_attributes attributes;
    const td_model_view *model; // the one that the `model` attribute names

    // The shape rule sets their dtypes and shapes.
    td_tensor outputs[TD_MAX_OP_OUTPUTS];

    // For the kernel. Every tensor's data is then on the device, numbers too, and aligned to 16
    // bytes. Outputs overlap no input, and hold old bytes: a kernel writes every one. No kernel is
    // called when every output is empty.
    union {
        const struct td_cpu_lane *cpu;
        const struct td_cuda_lane *cuda;
    };
    td_fault *fault;
    const struct td_pass *pass; // forward's own. It is a fault if the results are not finite
    double seconds;             // that it should take (cost.h). A launcher may find it longer

    // Device memory, aligned to 256 bytes and not zeroed, that the caller takes back after the op.
    // The same shapes and attributes must ask for the same sizes in the same order.
    td_status (*workspace)(td_op_call *call, void *pointer_address, size_t bytes, td_error *error);
    void *workspace_context;
};

// A GPU's function only queues work on its lane: it allocates nothing, waits for nothing and reads
// no result, so that it can be captured in a graph.
typedef td_status td_op_function(td_op_call *call, td_error *error);

#define TD_OP(name, family, ...)                                                                   \
    td_op_function td_##family##_shape, td_##family##_on_cpu, td_##family##_on_cuda;
#include "kernels/ops/ops.def"
#undef TD_OP

// ---- The table ----

typedef struct {
    const char *name;
    bool optional;
    bool repeats;
} td_op_input;

typedef struct {
    td_attribute_id id;
    const char *name;
    const char *type;     // as `describe` spells it
    const char *fallback; // as ops.def spells it, or NULL
    bool required;
    bool may_be_input;
} td_op_attribute;

// A row of ops.def, taken apart. It lives for ever, and any thread may read it.
typedef struct {
    td_op_id id;
    const char *name;
    const char *summary;
    const td_op_input *inputs;
    int input_count;
    const char *const *outputs;
    int output_count;
    const td_op_attribute *attributes;
    int attribute_count;
} td_op;

const td_op *td_op_at(td_op_id id);

// Fails with TD_NOT_FOUND, and suggests a near name.
td_status td_op_find(const td_op **op, td_text name, td_error *error);

// The messages of the next five begin with the op's name. The attributes borrow the given texts.
td_status td_op_read_attributes(td_attributes *attributes, const td_op *op,
                                const td_given_attribute *given, size_t count, td_error *error);

// Reads one attribute again, in place of what it was.
td_status td_op_replace_attribute(td_attributes *attributes, const td_op *op,
                                  const td_given_attribute *given, td_error *error);

// Checks which inputs are there, runs the shape rule, and checks the outputs' sizes. The caller
// pads `inputs` with absent ones, to the number that the op declares.
td_status td_op_check(td_op_call *call, td_error *error);

// Whether any output of a checked call has elements.
bool td_op_has_work(const td_op_call *call);

td_status td_op_run_on_cpu(td_op_call *call, td_error *error);
td_status td_op_run_on_cuda(td_op_call *call, td_error *error);

// The error for a raised fault, in the words that the CPU has for the same value.
td_status td_op_report_fault(const td_fault *fault, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
