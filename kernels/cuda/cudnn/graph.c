// Describes a convolution, with its bias and ReLU, as a graph of cuDNN's operations.
#include "kernels/cuda/cudnn/plan.h"

#define ALIGNMENT 16
#define MAX_RANK (2 + TD_IMAGE_AXES)

// A tensor's id is its role, or one of these for a value that no memory holds.
enum {
    SUMS = TD_ROLE_COUNT,
    BIASED_SUMS,
};

// What each direction calls its parts.
static const struct {
    int kind;
    int alpha;
    int beta;
    int windows;
    int tensors[TD_BIAS];
} directions[] = {
#define DIRECTION(kind, prefix, response, image, filter)                                           \
    {                                                                                              \
        TD_DNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, prefix##_ALPHA, prefix##_BETA,   \
            prefix##_CONV_DESC, {prefix##_##response, prefix##_##image, prefix##_##filter},        \
    }
    [TD_RESPONSE] = DIRECTION(FORWARD, TD_DNN_ATTR_OPERATION_CONVOLUTION_FORWARD, Y, X, W),
    [TD_IMAGE] = DIRECTION(BACKWARD_DATA, TD_DNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DY, DX, W),
    [TD_FILTER] =
        DIRECTION(BACKWARD_FILTER, TD_DNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, DY, X, DW),
};

typedef struct {
    td_dnn_bag *bag;
    const td_cuda_convolution *convolution;
    int64_t axes; // 2 or 3: cuDNN has no convolutions of one
    td_dtype arithmetic;
    td_descriptor operations[3];
    int operation_count;
} builder;

static int data_type(td_dtype dtype)
{
    return dtype == TD_F16    ? TD_DNN_DATA_HALF
           : dtype == TD_BF16 ? TD_DNN_DATA_BFLOAT16
           : dtype == TD_F64  ? TD_DNN_DATA_DOUBLE
                              : TD_DNN_DATA_FLOAT;
}

static bool has_bias(const td_cuda_convolution *convolution)
{
    return convolution->views[TD_BIAS].dtype != TD_DTYPE_NONE;
}

static td_status add_tensor(td_descriptor *made, const builder *self, int64_t id, td_error *error)
{
    const bool is_virtual = id >= TD_ROLE_COUNT;
    const td_view *like = &self->convolution->views[is_virtual ? TD_RESPONSE : id];
    const td_view view =
        is_virtual ? td_interleaved_view(like, self->arithmetic, like->images, like->channels)
                   : *like;
    const int64_t rank = 2 + self->axes;
    int64_t dims[MAX_RANK] = {view.images, view.channels};
    int64_t strides[MAX_RANK] = {view.image_stride, 1};

    for (int64_t axis = rank - 1, stride = view.pixel_stride; axis >= 2; axis--) {
        dims[axis] = view.sizes[axis - rank + TD_IMAGE_AXES];
        strides[axis] = stride;
        stride *= dims[axis];
    }

    const td_dnn_setting settings[] = {
        TD_DNN_ONE(TENSOR_DATA_TYPE, DATA_TYPE, &(int){data_type(view.dtype)}),
        TD_DNN_MANY(TENSOR_DIMENSIONS, INT64, rank, dims),
        TD_DNN_MANY(TENSOR_STRIDES, INT64, rank, strides),
        TD_DNN_ONE(TENSOR_UNIQUE_ID, INT64, &id),
        TD_DNN_ONE(TENSOR_BYTE_ALIGNMENT, INT64, &(int64_t){ALIGNMENT}),
        TD_DNN_ONE(TENSOR_IS_VIRTUAL, BOOLEAN, &is_virtual),
    };
    return td_dnn_add(made, self->bag, TD_DNN_BACKEND_TENSOR_DESCRIPTOR, settings,
                      TD_COUNT(settings), error);
}

static td_status add_windows(td_descriptor *made, const builder *self, td_error *error)
{
    const td_window *windows = &self->convolution->windows[TD_IMAGE_AXES - self->axes];
    int64_t strides[TD_IMAGE_AXES];
    int64_t paddings[TD_IMAGE_AXES];
    int64_t dilations[TD_IMAGE_AXES];

    for (int axis = 0; axis < self->axes; axis++) {
        strides[axis] = windows[axis].stride;
        paddings[axis] = windows[axis].padding;
        dilations[axis] = windows[axis].dilation;
    }

    const td_dnn_setting settings[] = {
        TD_DNN_ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, &(int){data_type(self->arithmetic)}),
        TD_DNN_ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, &(int){TD_DNN_CROSS_CORRELATION}),
        TD_DNN_ONE(CONVOLUTION_SPATIAL_DIMS, INT64, &self->axes),
        TD_DNN_MANY(CONVOLUTION_FILTER_STRIDES, INT64, self->axes, strides),
        TD_DNN_MANY(CONVOLUTION_PRE_PADDINGS, INT64, self->axes, paddings),
        TD_DNN_MANY(CONVOLUTION_POST_PADDINGS, INT64, self->axes, paddings),
        TD_DNN_MANY(CONVOLUTION_DILATIONS, INT64, self->axes, dilations),
    };
    return td_dnn_add(made, self->bag, TD_DNN_BACKEND_CONVOLUTION_DESCRIPTOR, settings,
                      TD_COUNT(settings), error);
}

// cuDNN finds the groups from the channels of the image and of the filter.
static td_status add_convolution(builder *self, td_descriptor response, td_error *error)
{
    static const float narrow_factors[] = {0, 1};
    static const double wide_factors[] = {0, 1};
    const bool wide = self->arithmetic == TD_F64;
    const int factor = wide ? TD_DNN_TYPE_DOUBLE : TD_DNN_TYPE_FLOAT;
    const __typeof__(*directions) *names = &directions[self->convolution->result];
    td_descriptor image;
    td_descriptor filter;
    td_descriptor windows;

    TD_TRY(add_tensor(&image, self, TD_IMAGE, error));
    TD_TRY(add_tensor(&filter, self, TD_FILTER, error));
    TD_TRY(add_windows(&windows, self, error));

    const td_dnn_setting settings[] = {
        {names->tensors[TD_RESPONSE], TD_DNN_TYPE_BACKEND_DESCRIPTOR, 1, &response},
        {names->tensors[TD_IMAGE], TD_DNN_TYPE_BACKEND_DESCRIPTOR, 1, &image},
        {names->tensors[TD_FILTER], TD_DNN_TYPE_BACKEND_DESCRIPTOR, 1, &filter},
        {names->windows, TD_DNN_TYPE_BACKEND_DESCRIPTOR, 1, &windows},
        {names->alpha, factor, 1, wide ? (const void *)&wide_factors[1] : &narrow_factors[1]},
        {names->beta, factor, 1, wide ? (const void *)&wide_factors[0] : &narrow_factors[0]},
    };
    return td_dnn_add(&self->operations[self->operation_count++], self->bag, names->kind, settings,
                      TD_COUNT(settings), error);
}

// Replaces `value` by what the operation makes of it, and of `second` if that is not NULL.
static td_status add_pointwise(builder *self, td_descriptor *value, int mode, td_descriptor second,
                               int64_t result_id, td_error *error)
{
    const td_dnn_setting of_function[] = {
        TD_DNN_ONE(POINTWISE_MODE, POINTWISE_MODE, &mode),
        TD_DNN_ONE(POINTWISE_MATH_PREC, DATA_TYPE, &(int){data_type(self->arithmetic)}),
    };
    td_descriptor first = *value;
    td_descriptor function;

    TD_TRY(td_dnn_add(&function, self->bag, TD_DNN_BACKEND_POINTWISE_DESCRIPTOR, of_function,
                      TD_COUNT(of_function), error));
    TD_TRY(add_tensor(value, self, result_id, error));

    const td_dnn_setting settings[] = {
        TD_DNN_PART(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
        TD_DNN_PART(OPERATION_POINTWISE_XDESC, first),
        TD_DNN_MANY(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, second != NULL, &second),
        TD_DNN_PART(OPERATION_POINTWISE_YDESC, *value),
    };
    return td_dnn_add(&self->operations[self->operation_count++], self->bag,
                      TD_DNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, settings, TD_COUNT(settings),
                      error);
}

static td_status add_operations(builder *self, td_error *error)
{
    const bool relu = self->convolution->relu;
    td_descriptor value;
    td_descriptor bias;

    TD_TRY(add_tensor(&value, self, has_bias(self->convolution) ? SUMS : TD_RESPONSE, error));
    TD_TRY(add_convolution(self, value, error));
    if (!has_bias(self->convolution)) {
        return TD_OK;
    }
    TD_TRY(add_tensor(&bias, self, TD_BIAS, error));
    TD_TRY(add_pointwise(self, &value, TD_DNN_POINTWISE_ADD, bias, relu ? BIASED_SUMS : TD_RESPONSE,
                         error));
    return relu ? add_pointwise(self, &value, TD_DNN_POINTWISE_RELU_FWD, NULL, TD_RESPONSE, error)
                : TD_OK;
}

td_status td_dnn_describe(td_descriptor *graph, td_dnn_bag *bag,
                          const td_cuda_convolution *convolution, td_error *error)
{
    const td_view *image = &convolution->views[TD_IMAGE];
    const bool is_flat = image->sizes[0] == 1 && convolution->windows[0].padding == 0;
    builder self = {bag, convolution, is_flat ? 2 : 3,
                    .arithmetic = image->dtype == TD_F64 ? TD_F64 : TD_F32};

    TD_TRY(add_operations(&self, error));

    const td_dnn_setting settings[] = {
        TD_DNN_ONE(OPERATIONGRAPH_HANDLE, HANDLE, &bag->dnn->handle),
        TD_DNN_MANY(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, self.operation_count, self.operations),
    };
    return td_dnn_add(graph, bag, TD_DNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, settings,
                      TD_COUNT(settings), error);
}

td_status td_dnn_execute(const td_dnn *dnn, td_descriptor plan,
                         const td_cuda_convolution *convolution, td_error *error)
{
    static const int64_t ids[] = {TD_RESPONSE, TD_IMAGE, TD_FILTER, TD_BIAS};
    const td_view *views = convolution->views;
    void *const addresses[] = {views[0].data, views[1].data, views[2].data, views[3].data};
    const int64_t count = has_bias(convolution) ? TD_ROLE_COUNT : TD_BIAS;
    const td_dnn_setting settings[] = {
        TD_DNN_MANY(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
        TD_DNN_MANY(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses),
        TD_DNN_ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, &dnn->workspace),
    };
    td_dnn_bag bag = {.dnn = dnn};
    td_descriptor operands;
    td_status status = td_dnn_add(&operands, &bag, TD_DNN_BACKEND_VARIANT_PACK_DESCRIPTOR, settings,
                                  TD_COUNT(settings), error);

    if (status == TD_OK) {
        status = TD_DNN_CALL(dnn, BackendExecute, dnn->handle, plan, operands);
    }
    td_dnn_empty(&bag);
    return status;
}
