// The U-Net: its layers, the plan of a pass, and that plan's walk on any back end.
//
// Each level down is a pooling and two convolutions. Each level up is an upsampling, and two
// convolutions, of which the first reads the level's skip connection and then what came up.
#ifndef TD_OPS_UNET_PLAN_H
#define TD_OPS_UNET_PLAN_H

#include "kernels/ops/image.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_MAX_UNET_DEPTH 10
#define TD_MAX_UNET_LAYERS (5 * TD_MAX_UNET_DEPTH + 3)

// ---- The network ----

typedef struct {
    td_tensor weight;
    td_tensor bias; // may be absent
} td_unet_layer;

typedef struct td_unet {
    int depth;                // the number of poolings
    td_upsampling upsampling; // with TD_NO_INTERPOLATION, each is a transposed convolution
    bool align_corners;
    td_unet_layer layers[TD_MAX_UNET_LAYERS]; // in the order in which they run
    const struct td_unet *packed;             // of one that a GPU has loaded: what its kernels read
} td_unet;

typedef enum {
    TD_UNET_CONV1,
    TD_UNET_CONV2,
    TD_UNET_UPSAMPLE,
    TD_UNET_HEAD,
} td_unet_role;

// Where a layer is. Blocks down count from the top, and blocks up from the bottom.
typedef struct {
    td_unet_role role;
    bool goes_up;
    int block;
    char name[32]; // "down.0.conv1"
} td_unet_place;

// These two read only the depth and the upsampling.
int td_unet_layer_count(const td_unet *net);
td_unet_place td_unet_place_of(const td_unet *net, int layer);

// Checks that the layers fit each other. A message names the tensor.
td_status td_unet_check(const td_unet *net, td_error *error);

// The network of a call that has passed its shape rule: a loaded one, or the inputs after x.
void td_unet_of(td_unet *net, const td_op_call *call);

// ---- A pass ----

// Activations are named by their index in the plan.
typedef struct {
    enum {
        TD_UNET_CONVOLVE,
        TD_UNET_POOL,
        TD_UNET_RESAMPLE,
    } kind;
    int layer; // of a convolution
    int skip;  // the activation that a convolution reads before the step's input, or 0
} td_unet_step;

#define TD_MAX_UNET_STEPS (TD_MAX_UNET_LAYERS + TD_MAX_UNET_DEPTH)

// Step i reads activation i and writes the next. The first activation is the pass's input and the
// last is its output. The others lie in one block, where only the back end's kernels read them, so
// it may order their elements as it likes.
typedef struct {
    const td_unet *net;
    int step_count;
    td_unet_step steps[TD_MAX_UNET_STEPS];
    td_tensor activations[TD_MAX_UNET_STEPS + 1];
    size_t offsets[TD_MAX_UNET_STEPS + 1];
    size_t bytes; // of the block

    // If the plan concatenates: for each skip connection, room for it and for what joins it.
    td_tensor joints[TD_MAX_UNET_STEPS + 1];
    size_t joint_offsets[TD_MAX_UNET_STEPS + 1];
} td_unet_plan;

// For a checked network and an input that suits it, with activations of `dtype`. It fails only if
// one of them is too large. A back end that `concatenates` copies each skip connection to its joint
// as it pools it, and does not read it in place.
td_status td_unet_plan_pass(td_unet_plan *plan, const td_unet *net, const td_shape *input,
                            td_dtype dtype, bool concatenates, td_error *error);

typedef struct {
    td_status (*convolve)(void *context, const td_convolution *convolution, td_error *error);
    td_status (*pool)(void *context, const td_pooling *pooling, td_error *error);
    td_status (*resample)(void *context, const td_resampling *resampling, td_error *error);
} td_unet_kernels;

// `x` and `out` have the plan's shapes, and any float dtype.
typedef struct {
    const td_unet_plan *plan;
    td_tensor out;
    td_tensor x;
    char *block;
} td_unet_pass;

// For a step that is one.
td_convolution td_unet_convolution_at(const td_unet_pass *pass, int index);

td_status td_unet_run(const td_unet_pass *pass, const td_unet_kernels *kernels, void *context,
                      td_error *error);

#ifdef __cplusplus
}
#endif

#endif
