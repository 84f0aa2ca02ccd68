// qk_norm_rope: the RMS norm of each head, and then a rotation of its halves.
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/row_exchange.cuh"
#include "kernels/ops/shapes/norm.h"

namespace
{

template <typename T>
struct rotation {
    td_rope_terms terms;
    any_elements weight;
    any_elements cos;
    any_elements sin;
    T *out;
    compute_type<T> eps;
};

// A warp takes a head, whose second reading comes from L1.
template <typename T>
__global__ void rotate_heads(const __grid_constant__ rotation<T> job)
{
    using real = compute_type<T>;

    const td_rope_terms &terms = job.terms;
    const int64_t half = terms.size / 2;
    const int lane = threadIdx.x % WARP;

    for (int64_t head = thread_index() / WARP; head < terms.heads; head += thread_count() / WARP) {
        const T *x = static_cast<const T *>(terms.x.data) + head * terms.size;
        T *out = job.out + head * terms.size;
        const int64_t low_angles = td_walk_offset(&terms.walk, 0, head) * terms.angles;
        const int64_t high_angles = low_angles + terms.angles - half;
        real squares = 0;

        for (int64_t i = lane; i < terms.size; i += WARP) {
            squares += convert<real>(x[i]) * convert<real>(x[i]);
        }

        const real scale = rsqrt(sum_of_lanes(squares, WARP) / terms.size + job.eps);
        const auto at = [](any_elements elements, int64_t i) { return elements.load<real>(i); };

        for (int64_t i = lane; i < half; i += WARP) {
            const real low = convert<real>(x[i]) * scale * at(job.weight, i);
            const real high = convert<real>(x[half + i]) * scale * at(job.weight, half + i);

            out[i] =
                convert<T>(low * at(job.cos, low_angles + i) - high * at(job.sin, low_angles + i));
            out[half + i] = convert<T>(high * at(job.cos, high_angles + i) +
                                       low * at(job.sin, high_angles + i));
        }
    }
}

} // namespace

td_status td_rope_on_cuda(td_op_call *call, td_error *)
{
    for (int output = 0; output < 2; output++) {
        const td_rope_terms terms = td_rope_terms_of(call, output);

        with_float_type(terms.x.dtype, [&](auto type) {
            using T = decltype(type);

            const rotation<T> job = {terms,
                                     terms.weight,
                                     terms.cos,
                                     terms.sin,
                                     static_cast<T *>(call->outputs[output].data),
                                     compute_type<T>(call->attributes.eps)};

            launch_op(call->cuda, rotate_heads<T>, {blocks_for(terms.heads * WARP), OP_THREADS},
                      job);
        });
    }
    return TD_OK;
}
