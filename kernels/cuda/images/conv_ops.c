// conv, conv_transpose and conv_grad_weight: chooses among our own kernels and cuDNN.
#include "kernels/cuda/images/conv_ops.h"

#include <math.h>

#include "kernels/cuda/images/conv_staged.h"
#include "kernels/cuda/images/direct/direct.h"
#include "kernels/cuda/images/images.h"

// Of a gathered product. Below this, neither the thin kernel's start nor turning a filter pays.
#define SHORT_CYCLES 20000

// The thin kernel makes 64 channels at a time.
#define THIN_OUTPUTS 32

static td_conv_request request_of(td_op_call *call, const td_convolution *asked)
{
    const td_role made = asked->transposed ? TD_IMAGE : TD_RESPONSE;
    td_conv_request self = {
        call,
        {.result = call->op == TD_OP_conv_grad_weight ? TD_FILTER : made,
         .groups = asked->groups,
         .tf32 = asked->tf32},
        {td_vector_view(&asked->bias), asked->activates, asked->activation},
    };

    self.given.views[made] = td_planar_view(&asked->out);
    self.given.views[asked->transposed ? TD_RESPONSE : TD_IMAGE] = td_planar_view(&asked->x);
    self.given.views[TD_FILTER] = td_planar_view(&asked->weight);
    memcpy(self.given.windows, asked->windows, sizeof asked->windows);
    return self;
}

// ---- A transposed convolution as a plain one ----

static int64_t turned_padding(const td_window *window)
{
    return (window->taps - 1) * window->dilation - window->padding;
}

static bool can_turn(const td_cuda_convolution *given)
{
    bool can = given->result == TD_IMAGE && given->groups == 1;

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const td_window *window = &given->windows[axis];
        const int64_t growth =
            given->views[TD_IMAGE].sizes[axis] - given->views[TD_RESPONSE].sizes[axis];

        can &= window->stride == 1 && turned_padding(window) >= 0 &&
               turned_padding(window) <= TD_CUDNN_MAX_STEP &&
               growth == turned_padding(window) - window->padding;
    }
    return can;
}

// The new filter has the old one's taps in reverse, and its first two axes swapped.
static td_status turn(td_conv_request *self, td_error *error)
{
    td_cuda_convolution *given = &self->given;
    td_view *filter = &given->views[TD_FILTER];
    const td_view old = *filter;
    const td_view x = given->views[TD_RESPONSE];

    filter->images = old.channels;
    filter->channels = old.images;
    filter->image_stride = old.images * old.channel_stride;
    TD_TRY(self->call->workspace(self->call, &filter->data, td_view_bytes(filter), error));

    td_move move = {*filter, .in = *filter};
    move.in.data = (char *)old.data + (td_view_pixels(&old) - 1) * td_dtype_size(old.dtype);
    move.in.image_stride = old.channel_stride;
    move.in.channel_stride = old.image_stride;
    move.in.pixel_stride = -1;
    td_cuda_move(self->call->cuda, &move, 1);

    given->result = TD_RESPONSE;
    given->views[TD_RESPONSE] = given->views[TD_IMAGE];
    given->views[TD_IMAGE] = x;
    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        given->windows[axis].padding = turned_padding(&given->windows[axis]);
    }
    return TD_OK;
}

// ---- Choosing ----

// Returns false, and does nothing, unless a kernel for one kind of layer is the best.
static bool convolve_specially(const td_conv_request *self, double gathered_cycles)
{
    const td_cuda_lane *lane = self->call->cuda;
    const td_view *response = &self->given.views[TD_RESPONSE];
    const bool fills_thin =
        response->channels > THIN_OUTPUTS && td_view_pixels(response) % TD_BUNDLE == 0;
    td_cuda_convolution convolution = self->given;

    if (td_cuda_suits_depthwise(&convolution, &self->epilogue)) {
        td_cuda_convolve_depthwise(lane, &convolution, &self->epilogue);
        return true;
    }
    convolution.views[TD_BIAS] = self->epilogue.bias;
    convolution.relu = self->epilogue.activates;
    if (convolution.relu && self->epilogue.activation != TD_RELU) {
        return false;
    }
    if (td_cuda_suits_thin(&convolution) &&
        (isinf(gathered_cycles) || (fills_thin && gathered_cycles > SHORT_CYCLES))) {
        td_cuda_convolve_thin(lane, &convolution);
        return true;
    }
    if (td_cuda_suits_pointwise(&convolution)) {
        td_cuda_convolve_pointwise(lane, &convolution);
        return true;
    }
    if (td_cuda_suits_strips(lane, &convolution, gathered_cycles)) {
        td_cuda_convolve_strips(lane, &convolution);
        return true;
    }
    return false;
}

td_status td_cuda_convolve_planar(td_op_call *call, const td_convolution *asked, td_error *error)
{
    td_conv_request self = request_of(call, asked);
    const bool has_tensor_cores = asked->tf32 || asked->x.dtype != TD_F32;
    td_gather_plan plan = td_cuda_plan_gather(call->cuda, &self.given, &self.epilogue);
    void *parts = NULL;

    if (isfinite(plan.cycles) && plan.cycles > SHORT_CYCLES && has_tensor_cores &&
        can_turn(&self.given)) {
        TD_TRY(turn(&self, error));
        plan = td_cuda_plan_gather(call->cuda, &self.given, &self.epilogue);
    }
    if (convolve_specially(&self, plan.cycles)) {
        return TD_OK;
    }
    if (isinf(plan.cycles) || (has_tensor_cores && td_cuda_staged_cycles(&self) < plan.cycles)) {
        return td_cuda_convolve_staged(&self, error);
    }
    if (plan.workspace_bytes > 0) {
        TD_TRY(call->workspace(call, &parts, plan.workspace_bytes, error));
    }
    td_cuda_convolve_gathered(call->cuda, &self.given, &self.epilogue, &plan, parts);
    return TD_OK;
}

td_status td_conv_on_cuda(td_op_call *call, td_error *error)
{
    const td_convolution asked = td_convolution_of(call);

    // Whether a call needs cuDNN should not depend on its shape.
    TD_TRY(td_cudnn_start(call->cuda->images->cudnn, call->cuda->stream, error));
    return td_cuda_convolve_planar(call, &asked, error);
}

td_status td_conv_grad_on_cuda(td_op_call *call, td_error *error)
{
    return td_conv_on_cuda(call, error);
}
