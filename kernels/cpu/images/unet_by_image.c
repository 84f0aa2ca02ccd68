// The U-Net, an image at a time, so that its workspace does not grow with the batch. Activations
// are never narrower than f32, as in the CPU's model steps.
#include "kernels/ops/unet_plan.h"

#include "kernels/cpu/images/image.h"

// The convolutions share one scratch. A walk before there is any only finds how large it must be.
typedef struct {
    const td_cpu_lane *lane;
    void *scratch;
    size_t scratch_bytes;
} walker;

static td_status convolve(void *context, const td_convolution *convolution, td_error *error)
{
    walker *self = context;

    (void)error;
    if (self->scratch) {
        td_cpu_convolve(self->lane, convolution, self->scratch);
    } else {
        const size_t bytes = td_cpu_convolution_scratch(self->lane, convolution);

        self->scratch_bytes = TD_MAX(self->scratch_bytes, bytes);
    }
    return TD_OK;
}

static td_status pool(void *context, const td_pooling *pooling, td_error *error)
{
    const walker *self = context;

    (void)error;
    if (self->scratch) {
        td_cpu_pool(self->lane, pooling);
    }
    return TD_OK;
}

static td_status resample(void *context, const td_resampling *resampling, td_error *error)
{
    const walker *self = context;

    (void)error;
    if (self->scratch) {
        td_cpu_resample(self->lane, resampling);
    }
    return TD_OK;
}

static td_tensor image_at(const td_tensor *batch, int64_t index)
{
    td_tensor image = *batch;

    image.shape.dims[0] = 1;
    image.data = td_element_at(batch, index * td_element_count(&image));
    return image;
}

td_status td_unet_on_cpu(td_op_call *call, td_error *error)
{
    static const td_unet_kernels kernels = {convolve, pool, resample};
    const td_tensor *x = &call->inputs[0];
    const td_tensor *out = &call->outputs[0];
    walker self = {.lane = call->cpu};
    td_unet net;
    td_unet_plan plan;
    td_unet_pass pass = {&plan, image_at(out, 0), image_at(x, 0), NULL};

    td_unet_of(&net, call);
    TD_TRY(td_unet_plan_pass(&plan, &net, &pass.x.shape, td_compute_dtype(x->dtype), false, error));
    TD_TRY(call->workspace(call, &pass.block, plan.bytes, error));
    TD_TRY(td_unet_run(&pass, &kernels, &self, error));
    TD_TRY(call->workspace(call, &self.scratch, self.scratch_bytes, error));
    for (int64_t index = 0; index < x->shape.dims[0] && td_keep_going(); index++) {
        pass.x = image_at(x, index);
        pass.out = image_at(out, index);
        TD_TRY(td_unet_run(&pass, &kernels, &self, error));
    }
    return TD_OK;
}
