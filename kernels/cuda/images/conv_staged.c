// Interleaves the operands, and makes the result planar.
#include "kernels/cuda/images/conv_staged.h"

#include <math.h>

#include "kernels/cuda/images/convolve.h"
#include "kernels/ops/shapes/rules.h"

// Measured on an H200. The rates are for a cycle of one multiprocessor.
#define FIXED_CYCLES 20000
#define PRODUCT_RATE 600
#define BYTE_RATE 6.5
#define WIDENED_BYTE_RATE 1.6

// In channels. On narrower groups cuDNN can be ten times slower than these rates.
#define NARROWEST_GROUP 16

// Padding would move the channels into other groups.
static int64_t padded(const td_conv_request *self, int64_t channels)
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

static td_status place(td_view *view, const td_conv_request *self, const td_view *planar,
                       td_error *error)
{
    if (is_laid_out_as(planar, view)) {
        view->data = planar->data;
        return TD_OK;
    }
    return self->call->workspace(self->call, &view->data, td_view_bytes(view), error);
}

// Gives the call interleaved views in `dtype`, and fills all but the result. With `has_bias` it has
// a bias, which is of zeros if the call has none.
static td_status interleave(td_cuda_convolution *staged, const td_conv_request *self,
                            td_dtype dtype, bool has_bias, td_error *error)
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

static void deliver(const td_conv_request *self, const td_cuda_convolution *staged,
                    td_epilogue rest)
{
    const td_move move = {self->given.views[staged->result], staged->views[staged->result], rest};

    if (rest.bias.dtype != TD_DTYPE_NONE || rest.activates || move.out.data != move.in.data) {
        td_cuda_move(self->call->cuda, &move, 1);
    }
}

// Whether cuDNN can round the result. Only ReLU may follow that.
static bool rounds_in_plan(const td_conv_request *self, td_dtype dtype)
{
    const td_epilogue *epilogue = &self->epilogue;
    const bool takes_bias = self->given.result == TD_RESPONSE && epilogue->bias.dtype == dtype;

    return (epilogue->bias.dtype == TD_DTYPE_NONE || takes_bias) &&
           (!epilogue->activates || epilogue->activation == TD_RELU);
}

// The engines for true f32 lose a NaN in their ReLU, and delivery applies it for nothing.
static td_status convolve_fused(const td_conv_request *self, td_dtype dtype, bool *ran,
                                td_error *error)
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
static td_status convolve_then_finish(const td_conv_request *self, td_dtype dtype, td_error *error)
{
    td_cuda_convolution staged;

    TD_TRY(interleave(&staged, self, td_compute_dtype(dtype), false, error));
    staged.tf32 |= td_dtype_size(dtype) == 2;
    TD_TRY(td_cuda_convolve(self->call->cuda, &staged, error));
    deliver(self, &staged, self->epilogue);
    return TD_OK;
}

td_status td_cuda_convolve_staged(const td_conv_request *self, td_error *error)
{
    const td_dtype dtype = self->given.views[self->given.result].dtype;
    bool ran = false;

    TD_TRY(rounds_in_plan(self, dtype) ? convolve_fused(self, dtype, &ran, error) : TD_OK);
    return ran ? TD_OK : convolve_then_finish(self, dtype, error);
}

double td_cuda_staged_cycles(const td_conv_request *self)
{
    const td_cuda_convolution *given = &self->given;
    const td_view *response = &given->views[TD_RESPONSE];
    const td_view *filter = &given->views[TD_FILTER];
    const td_view *result = &given->views[given->result];
    const bool is_widened = !rounds_in_plan(self, result->dtype);
    const int64_t tiled_filter = TD_ROUND_UP(filter->images, 64) *
                                 TD_ROUND_UP(filter->channels, 32) * td_view_pixels(filter);
    const double products =
        (double)(response->images * td_view_pixels(response)) * (double)tiled_filter;
    double cycles = products / PRODUCT_RATE * (result->dtype == TD_F32 ? 2 : 1);

    if (given->groups > 1 && filter->channels < NARROWEST_GROUP) {
        return INFINITY;
    }
    for (td_role role = 0; role < TD_BIAS; role++) {
        cycles += (double)td_view_bytes(&given->views[role]) /
                  (is_widened && role == given->result ? WIDENED_BYTE_RATE : BYTE_RATE);
    }
    return FIXED_CYCLES + cycles / self->call->cuda->multiprocessors;
}
