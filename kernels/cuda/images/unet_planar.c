// Runs each layer as its op would.
#include "kernels/cuda/images/unet_planar.h"

#include "kernels/cuda/images/conv_ops.h"
#include "kernels/cuda/images/view.h"
#include "kernels/ops/shapes/rules.h"

// Of the mean layer of a 16-bit pass. Beyond this, cuDNN's faster arithmetic pays for the packing.
#define MAX_PRODUCTS 3e8

static td_status convolve(void *context, const td_convolution *step, td_error *error)
{
    td_op_call *call = context;
    td_convolution whole = *step;

    if (td_is_present(&step->joined)) {
        whole.joined = (td_tensor){0};
        whole.x.shape.dims[1] += step->joined.shape.dims[1];
        TD_TRY(call->workspace(call, &whole.x.data, td_tensor_bytes(&whole.x), error));
        td_cuda_join(call->cuda, &whole.x, &step->x, &step->joined);
    }
    return td_cuda_convolve_planar(call, &whole, error);
}

static td_status pool(void *context, const td_pooling *step, td_error *error)
{
    const td_op_call *call = context;

    (void)error;
    td_cuda_pool_planes(call->cuda, step);
    return TD_OK;
}

static td_status resample(void *context, const td_resampling *step, td_error *error)
{
    const td_op_call *call = context;

    (void)error;
    td_cuda_resample_planes(call->cuda, step);
    return TD_OK;
}

static bool suits(const td_unet_plan *plan)
{
    const td_dtype dtype = plan->activations[0].dtype;
    bool is_uniform = dtype != TD_F64;
    double products = 0;

    for (int i = 0; i < plan->step_count; i++) {
        const td_tensor *x = &plan->activations[i];
        const td_tensor *weight = &plan->net->layers[plan->steps[i].layer].weight;

        if (plan->steps[i].kind == TD_UNET_CONVOLVE) {
            is_uniform &= weight->dtype == dtype && td_tensor_bytes(weight) > 0;
            products += (double)(x->shape.dims[0] * td_plane_size(x)) *
                        (double)td_count_between(&weight->shape, 0, weight->shape.rank);
        }
    }
    return is_uniform &&
           (dtype == TD_F32 || products <= MAX_PRODUCTS * td_unet_layer_count(plan->net));
}

td_status td_cuda_try_planar_unet(td_op_call *call, bool *ran, td_error *error)
{
    static const td_unet_kernels kernels = {convolve, pool, resample};
    td_unet net;
    td_unet_plan plan;
    td_unet_pass pass = {&plan, call->outputs[0], call->inputs[0], NULL};

    td_unet_of(&net, call);
    TD_TRY(td_unet_plan_pass(&plan, &net, &pass.x.shape, pass.x.dtype, false, error));
    *ran = pass.out.dtype == pass.x.dtype && suits(&plan);
    if (!*ran) {
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &pass.block, plan.bytes, error));
    return td_unet_run(&pass, &kernels, call, error);
}
