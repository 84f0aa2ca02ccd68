// How a thread goes over its share of a piece, first for its sums and then for its results.
#ifndef TD_CUDA_CHANNEL_NORM_PACKET_BATCH_CUH
#define TD_CUDA_CHANNEL_NORM_PACKET_BATCH_CUH

#include "kernels/cuda/channel_norm/pieces.cuh"
#include "kernels/cuda/channel_norm/raw_element.cuh"
#include "kernels/cuda/channel_norm/statistics.cuh"
#include "kernels/cuda/images/bundles.cuh"

struct norm_tensors {
    raw_elements x, grad, running_mean, running_var, gamma, beta;
    any_elements outputs[TD_MAX_OP_OUTPUTS];
};

__device__ inline void store_real(const any_elements &tensor, int64_t index, double value)
{
    const double values[] = {value};

    visit_reals(tensor.data, tensor.dtype,
                [&](auto *elements) { store_converted(elements + index, values); });
}

// A thread's packets that are on their way together. T is void for any dtypes. Unless they are
// `Packed`, each is a single element.
template <typename T, bool Packed, bool Gradient>
struct packet_batch {
    static constexpr bool IS_TYPED = !std::is_void_v<T>;
    static constexpr int DEPTH = (IS_TYPED && !Packed ? 8 : 4) / (Gradient ? 2 : 1);
    using Element = std::conditional_t<IS_TYPED, T, double>;
    using Value = compute_type<Element>;
    static constexpr int N = Packed ? 16 / sizeof(Element) : 1;
    using Packet =
        std::conditional_t<Packed, uint4, std::conditional_t<IS_TYPED, Element, raw_element>>;

    Packet x[DEPTH] = {};
    Packet grad[DEPTH] = {};

    __device__ static Packet fetch_one(const raw_elements &tensor, int64_t offset)
    {
        if constexpr (Packed) {
            return load_once(reinterpret_cast<const Element *>(tensor.data) + offset);
        } else if constexpr (IS_TYPED) {
            return reinterpret_cast<const Element *>(tensor.data)[offset];
        } else {
            return tensor.fetch(offset);
        }
    }

    __device__ static void widen(Value (&values)[N], const raw_elements &tensor, Packet bits)
    {
        if constexpr (IS_TYPED) {
            Element elements[N];

            memcpy(elements, &bits, sizeof bits);
#pragma unroll
            for (int k = 0; k < N; k++) {
                values[k] = convert<Value>(elements[k]);
            }
        } else {
            values[0] = tensor.real(bits, 0);
        }
    }

    __device__ void fetch(const norm_tensors &tensors, const norm_piece &piece, int first)
    {
#pragma unroll
        for (int u = 0; u < DEPTH; u++) {
            if (first + u < piece.steps) {
                x[u] = fetch_one(tensors.x, piece.offset_of(first + u));
                if constexpr (Gradient) {
                    grad[u] = fetch_one(tensors.grad, piece.offset_of(first + u));
                }
            }
        }
    }

    // Calls `function` with each packet's step and values. The first batch must have been fetched,
    // and is so again afterwards if `comes_back`.
    template <typename Function>
    __device__ void walk(const norm_tensors &tensors, const norm_piece &piece, bool comes_back,
                         Function function)
    {
        for (int first = 0; first < piece.steps; first += DEPTH) {
#pragma unroll
            for (int u = 0; u < DEPTH; u++) {
                Value xs[N], grads[N];

                if (first + u < piece.steps) {
                    widen(xs, tensors.x, x[u]);
                    widen(grads, tensors.grad, grad[u]);
                    function(first + u, xs, grads);
                }
            }

            const bool is_last = first + DEPTH >= piece.steps;
            if (!is_last || (comes_back && first > 0)) {
                fetch(tensors, piece, is_last ? 0 : first + DEPTH);
            }
        }
    }

    __device__ sums sum(const norm_tensors &tensors, const norm_piece &piece, double center,
                        bool comes_back)
    {
        sums own = {};

        walk(tensors, piece, comes_back,
             [&](int step, const Value(&xs)[N], const Value(&grads)[N]) {
                 const unsigned present = piece.present<N>(step);

#pragma unroll
                 for (int k = 0; k < N; k++) {
                     if (present >> k & 1) {
                         own.add<Gradient>(sums::of(xs[k] - center, grads[k]));
                     }
                 }
             });
        return own;
    }

    // `function` makes a result from x and grad.
    template <typename Function>
    __device__ void finish(const norm_tensors &tensors, const norm_piece &piece, Function function)
    {
        walk(tensors, piece, false, [&](int step, Value(&xs)[N], const Value(&grads)[N]) {
#pragma unroll
            for (int k = 0; k < N; k++) {
                xs[k] = function(xs[k], grads[k]);
            }
            if constexpr (IS_TYPED) {
                store_present(static_cast<Element *>(tensors.outputs[0].data) +
                                  piece.offset_of(step),
                              xs, piece.present<N>(step));
            } else {
                store_real(tensors.outputs[0], piece.offset_of(step), xs[0]);
            }
        });
    }

    __device__ static void store_present(Element *out, const Value (&values)[N], unsigned present)
    {
        if (present == (1u << N) - 1) {
            store_converted(out, values);
            return;
        }
#pragma unroll
        for (int k = 0; k < N; k++) {
            if (present >> k & 1) {
                out[k] = convert<Element>(values[k]);
            }
        }
    }
};

#endif
