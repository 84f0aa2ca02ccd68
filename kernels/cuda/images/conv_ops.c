// conv, conv_transpose and conv_grad_weight. For cuDNN, this interleaves the operands and makes the
// result planar.
#include "kernels/cuda/images/convolve.h"
#include "kernels/cuda/images/direct/direct.h"
#include "kernels/cuda/images/images.h"
#include "kernels/ops/shapes/rules.h"

// A call, with its planar tensors in their roles.
typedef struct {
    td_op_call *call;
    td_cuda_convolution given;
    td_epilogue epilogue;
} request;

static request request_of(td_op_call *call)
{
    const td_convolution asked = td_convolution_of(call);
    request self = {call, .epilogue = {.activates = asked.activates, asked.activation}};
    td_cuda_convolution *given = &self.given;

    given->views[asked.transposed ? TD_RESPONSE : TD_IMAGE] = td_planar_view(&asked.x);
    given->views[asked.transposed ? TD_IMAGE : TD_RESPONSE] = td_planar_view(&asked.out);
    given->views[TD_FILTER] = td_planar_view(&asked.weight);
    given->result = call->op == TD_OP_conv ? TD_RESPONSE : asked.transposed ? TD_IMAGE : TD_FILTER;
    given->groups = asked.groups;
    given->tf32 = asked.tf32;
    memcpy(given->windows, asked.windows, sizeof given->windows);
    self.epilogue.bias = td_vector_view(&asked.bias);
    return self;
}

// Padding would move the channels into other groups.
static int64_t padded(const request *self, int64_t channels)
{
    return self->given.groups == 1 ? TD_ROUND_UP(channels, TD_BUNDLE) : channels;
}

// With one pixel or one channel, planar is interleaved too.
static bool is_laid_out_as(const td_view *planar, const td_view *wanted)
{
    return planar->dtype == wanted->dtype && planar->images == wanted->images &&
           planar->channels == wanted->channels &&
           (td_view_pixels(planar) == 1 || planar->channels == 1);
}

static td_status place(td_view *view, const request *self, const td_view *planar, td_error *error)
{
    if (is_laid_out_as(planar, view)) {
        view->data = planar->data;
        return TD_OK;
    }
    return self->call->workspace(self->call, &view->data, td_view_bytes(view), error);
}

// Gives the call interleaved views in `dtype`, and fills all but the result. With `has_bias` it has
// a bias, which is of zeros if the call has none.
static td_status interleave(td_cuda_convolution *staged, const request *self, td_dtype dtype,
                            bool has_bias, td_error *error)
{
    td_move moves[TD_ROLE_COUNT];
    size_t count = 0;

    *staged = self->given;
    for (int role = has_bias ? TD_BIAS : TD_FILTER; role >= 0; role--) {
        const td_view *planar = role == TD_BIAS ? &self->epilogue.bias : &self->given.views[role];
        const int64_t images = role == TD_FILTER ? padded(self, planar->images) : planar->images;
        const td_view *like = role == TD_BIAS ? &self->given.views[TD_RESPONSE] : planar;
        td_view *view = &staged->views[role];

        *view = td_interleaved_view(planar, dtype, images, padded(self, like->channels));
        TD_TRY(place(view, self, planar, error));
        if (role != (int)staged->result && view->data != planar->data) {
            moves[count++] = (td_move){*view, .in = *planar};
        }
    }
    td_cuda_move(self->call->cuda, moves, count);
    return TD_OK;
}

static void deliver(const request *self, const td_cuda_convolution *staged, td_epilogue rest)
{
    const td_move move = {self->given.views[staged->result], staged->views[staged->result], rest};

    if (rest.bias.dtype != TD_DTYPE_NONE || rest.activates || move.out.data != move.in.data) {
        td_cuda_move(self->call->cuda, &move, 1);
    }
}

// Whether cuDNN can round the result. Only ReLU may follow that.
static bool rounds_in_plan(const request *self, td_dtype dtype)
{
    const td_epilogue *epilogue = &self->epilogue;
    const bool takes_bias = self->given.result == TD_RESPONSE && epilogue->bias.dtype == dtype;

    return (epilogue->bias.dtype == TD_DTYPE_NONE || takes_bias) &&
           (!epilogue->activates || epilogue->activation == TD_RELU);
}

// The engines for true f32 lose a NaN in their ReLU, and delivery applies it for nothing.
static td_status convolve_fused(const request *self, td_dtype dtype, bool *ran, td_error *error)
{
    const bool relu = self->epilogue.activates;
    const bool fuses_relu = relu && self->given.result == TD_RESPONSE &&
                            (td_dtype_size(dtype) == 2 || self->given.tf32);
    td_cuda_convolution staged;

    TD_TRY(interleave(&staged, self, dtype,
                      fuses_relu || self->epilogue.bias.dtype != TD_DTYPE_NONE, error));
    staged.relu = fuses_relu;
    TD_TRY(td_cuda_try_convolution(self->call->cuda, &staged, ran, error));
    if (!*ran && staged.relu) {
        staged.relu = false;
        TD_TRY(td_cuda_try_convolution(self->call->cuda, &staged, ran, error));
    }
    if (*ran) {
        deliver(self, &staged, (td_epilogue){.activates = relu && !staged.relu, TD_RELU});
    }
    return TD_OK;
}

// The sums stay unrounded until their epilogue. TF32 holds any 16-bit operand exactly.
static td_status convolve_then_finish(const request *self, td_dtype dtype, td_error *error)
{
    td_cuda_convolution staged;

    TD_TRY(interleave(&staged, self, td_compute_dtype(dtype), false, error));
    staged.tf32 |= td_dtype_size(dtype) == 2;
    TD_TRY(td_cuda_convolve(self->call->cuda, &staged, error));
    deliver(self, &staged, self->epilogue);
    return TD_OK;
}

// Returns false, and does nothing, for a call that none of our own kernels takes.
static bool convolve_directly(const request *self)
{
    td_cuda_convolution convolution = self->given;

    convolution.views[TD_BIAS] = self->epilogue.bias;
    convolution.relu = self->epilogue.activates;
    if (convolution.relu && self->epilogue.activation != TD_RELU) {
        return false;
    }
    if (td_cuda_suits_thin(&convolution)) {
        td_cuda_convolve_thin(self->call->cuda, &convolution);
        return true;
    }
    if (td_cuda_suits_pointwise(&convolution)) {
        td_cuda_convolve_pointwise(self->call->cuda, &convolution);
        return true;
    }
    if (td_cuda_suits_strips(self->call->cuda, &convolution)) {
        td_cuda_convolve_strips(self->call->cuda, &convolution);
        return true;
    }
    return false;
}

td_status td_conv_on_cuda(td_op_call *call, td_error *error)
{
    const request self = request_of(call);
    const td_dtype dtype = call->outputs[0].dtype;

    // Whether a call needs cuDNN should not depend on its shape.
    TD_TRY(td_cudnn_start(call->cuda->images->cudnn, call->cuda->stream, error));

    bool ran = convolve_directly(&self);
    if (!ran && rounds_in_plan(&self, dtype)) {
        TD_TRY(convolve_fused(&self, dtype, &ran, error));
    }
    return ran ? TD_OK : convolve_then_finish(&self, dtype, error);
}

td_status td_conv_grad_on_cuda(td_op_call *call, td_error *error)
{
    return td_conv_on_cuda(call, error);
}
