// The U-Net. Its activations are interleaved, and in the dtype of its packed weights.
//
// cuDNN reads one dense image. So pooling also copies a skip connection into the first channels of
// its joint, and what comes up later is written to the rest.
#include "kernels/cuda/images/convolve.h"
#include "kernels/cuda/images/direct/direct.h"
#include "kernels/cuda/images/images.h"
#include "kernels/cuda/images/unet_planar.h"
#include "kernels/cuda/images/unet_weights.h"
#include "kernels/ops/shapes/rules.h"

#define ALIGNMENT 256

typedef struct {
    const td_cuda_lane *lane;
    td_unet_pass pass;
    bool is_thin; // the first layer suits that kernel, and pass.x is then planar
    int step;     // the one that is being queued
} walker;

static td_view view_of(const td_tensor *activation)
{
    const td_view like = td_planar_view(activation);
    td_view view = td_interleaved_view(&like, like.dtype, like.images, like.channels);

    view.data = activation->data;
    return view;
}

static td_view joint_of(const walker *self, int skip)
{
    td_view joint = view_of(&self->pass.plan->joints[skip]);

    joint.data = self->pass.block + self->pass.plan->joint_offsets[skip];
    return joint;
}

// Where this step's result goes, if the next joins it to a skip connection.
static td_view room_beside_skip(const walker *self)
{
    const int skip = self->pass.plan->steps[self->step + 1].skip;
    const int64_t skipped = self->pass.plan->activations[skip].shape.dims[1];
    const td_view joint = joint_of(self, skip);

    return td_view_channels(joint, skipped, joint.channels - skipped);
}

static td_status convolve_and_finish(const td_cuda_lane *lane, td_cuda_convolution convolution,
                                     td_error *error)
{
    const td_epilogue epilogue = {convolution.views[TD_BIAS], convolution.relu, TD_RELU};
    const td_view *response = &convolution.views[TD_RESPONSE];
    bool ran;

    TD_TRY(td_cuda_try_convolution(lane, &convolution, &ran, error));
    if (!ran) {
        convolution.views[TD_BIAS] = (td_view){0};
        convolution.relu = false;
        TD_TRY(td_cuda_convolve(lane, &convolution, error));
        td_cuda_move(lane, &(td_move){*response, *response, epilogue}, 1);
    }
    return TD_OK;
}

// A convolution of size 1 makes the blocks of pixels, which then go to their places.
static td_status spread(const walker *self, const td_convolution *step, td_error *error)
{
    const td_window point = {.taps = 1, .stride = 1, .dilation = 1};
    const td_view x = view_of(&step->x);
    const td_view bias = td_vector_view(&step->bias);
    const td_view room = room_beside_skip(self);
    td_view filter = td_interleaved_view(&bias, x.dtype, bias.channels, x.channels);
    td_view blocks = td_interleaved_view(&x, x.dtype, x.images, bias.channels);

    filter.data = step->weight.data;
    blocks.data = step->out.data;

    const td_cuda_convolution convolution = {
        {blocks, x, filter, bias}, TD_RESPONSE, {point, point, point}, .groups = 1};
    TD_TRY(convolve_and_finish(self->lane, convolution, error));
    td_cuda_unfold(self->lane, &room, &blocks, td_spatial_rank(&step->x));
    return TD_OK;
}

static td_cuda_convolution sliding(const td_convolution *step, td_view image)
{
    td_cuda_convolution convolution = {
        .views = {view_of(&step->out), image, view_of(&step->weight), td_vector_view(&step->bias)},
        .result = TD_RESPONSE,
        .groups = 1,
        .relu = step->activates,
    };

    memcpy(convolution.windows, step->windows, sizeof step->windows);
    return convolution;
}

static td_status slide(const walker *self, const td_convolution *step, td_error *error)
{
    const int skip = self->pass.plan->steps[self->step].skip;

    if (self->step == 0 && self->is_thin) {
        const td_cuda_convolution convolution = sliding(step, td_planar_view(&step->x));

        td_cuda_convolve_thin(self->lane, &convolution);
        return TD_OK;
    }
    return convolve_and_finish(
        self->lane, sliding(step, skip ? joint_of(self, skip) : view_of(&step->x)), error);
}

static td_status convolve(void *context, const td_convolution *step, td_error *error)
{
    walker *self = context;

    TD_TRY((step->transposed ? spread : slide)(self, step, error));
    self->step++;
    return TD_OK;
}

static td_status pool(void *context, const td_pooling *step, td_error *error)
{
    walker *self = context;
    const td_view out = view_of(&step->out);
    const td_view x = view_of(&step->x);
    const td_view copy = td_view_channels(joint_of(self, self->step), 0, x.channels);

    (void)error;
    td_cuda_halve(self->lane, &out, &copy, &x, td_spatial_rank(&step->x));
    self->step++;
    return TD_OK;
}

static td_status resample(void *context, const td_resampling *step, td_error *error)
{
    walker *self = context;
    const td_view room = room_beside_skip(self);
    const td_view x = view_of(&step->x);

    (void)error;
    td_cuda_resample(self->lane, &room, &x, step);
    self->step++;
    return TD_OK;
}

static td_status walk(void *context, td_error *error)
{
    static const td_unet_kernels kernels = {convolve, pool, resample};
    walker *self = context;

    self->step = 0;
    return td_unet_run(&self->pass, &kernels, self, error);
}

// ---- The op ----

// A client's weights are packed by each call, in the dtype that they and x promote to.
static td_status pack_given(td_unet *packed, td_op_call *call, td_error *error)
{
    td_tensor operands[] = {call->inputs[0], {0}};
    td_unet net;
    void *block;

    td_unet_of(&net, call);
    for (int i = 0; i < td_unet_layer_count(&net); i++) {
        operands[1] = net.layers[i].weight;
        operands[0].dtype = td_result_dtype(operands, 2);
    }

    const size_t bytes = td_cuda_shape_packed_unet(packed, &net, operands[0].dtype);
    TD_TRY(call->workspace(call, &block, bytes, error));
    td_cuda_pack_unet(call->cuda, packed, block, &net);
    return TD_OK;
}

// The pass's ends are copies in the workspace, so that its graph serves an x at any address.
static td_status place_pass(td_unet_pass *pass, td_op_call *call, td_error *error)
{
    const td_unet_plan *plan = pass->plan;

    pass->x = plan->activations[0];
    pass->out = plan->activations[plan->step_count];

    const size_t x_bytes = TD_ROUND_UP(td_tensor_bytes(&pass->x), ALIGNMENT);
    TD_TRY(call->workspace(call, &pass->block, plan->bytes + x_bytes + td_tensor_bytes(&pass->out),
                           error));
    pass->x.data = pass->block + plan->bytes;
    pass->out.data = pass->block + plan->bytes + x_bytes;
    return TD_OK;
}

// Copies x to the pass, as its first layer wants it.
static void enter(walker *self, const td_tensor *x)
{
    td_unet_pass planar = self->pass;

    planar.x.shape = x->shape;

    const td_convolution step = td_unet_convolution_at(&planar, 0);
    const td_cuda_convolution first = sliding(&step, td_planar_view(&planar.x));

    self->is_thin = td_cuda_suits_thin(&first);
    self->pass = self->is_thin ? planar : self->pass;

    const td_view to = self->is_thin ? first.views[TD_IMAGE] : view_of(&self->pass.x);
    td_cuda_move(self->lane, &(td_move){to, .in = td_planar_view(x)}, 1);
}

td_status td_unet_on_cuda(td_op_call *call, td_error *error)
{
    const td_cuda_lane *lane = call->cuda;
    td_unet given = {0};
    const td_unet *net = call->model ? call->model->unet->packed : &given;
    td_shape shape = call->inputs[0].shape;
    td_unet_plan plan;
    walker self = {lane, .pass = {.plan = &plan}};
    bool ran = false;

    TD_TRY(td_cudnn_start(lane->images->cudnn, lane->stream, error));
    TD_TRY(call->model ? TD_OK : td_cuda_try_planar_unet(call, &ran, error));
    if (ran) {
        return TD_OK;
    }
    TD_TRY(call->model ? TD_OK : pack_given(&given, call, error));
    shape.dims[1] = net->layers[0].weight.shape.dims[1];
    TD_TRY(td_unet_plan_pass(&plan, net, &shape, net->layers[0].weight.dtype, true, error));
    TD_TRY(place_pass(&self.pass, call, error));
    enter(&self, &call->inputs[0]);
    TD_TRY(td_unet_graphs_run(&lane->images->unet_graphs, lane->stream, net, &self.pass.x, walk,
                              &self, error));
    td_cuda_move(lane, &(td_move){td_planar_view(call->outputs), .in = view_of(&self.pass.out)}, 1);
    return TD_OK;
}
