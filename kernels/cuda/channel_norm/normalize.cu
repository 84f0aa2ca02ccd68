// batch_norm, group_norm and their gradients: sums over each set, then a pass over its elements.
//
// Where one block can take a set, one launch does both. Otherwise blocks leave their parts of the
// sums in memory, and the next launch adds them up.
#include "kernels/cuda/channel_norm/packet_batch.cuh"
#include "kernels/cuda/channel_norm/small.cuh"
#include "kernels/cuda/ops/lookahead.cuh"

namespace
{

// With more, a launch of its own adds them up once, and not every block again.
constexpr int MOST_PARTS = 512;

struct norm_job : norm_settings, norm_tensors {
    norm_layout layout;

    int rounds;                // of sums
    int stored_rounds = 0;     // that earlier launches have left in `of_parts`
    unsigned stored_parts = 0; // that are still to be added up
    sums *of_parts = nullptr;  // [rounds, sets, parts]

    // For a group norm's gradient: each piece's `grad` and `weighted`, and each set's scale and how
    // far its mean is from its center.
    double2 *of_pieces = nullptr;
    double2 *of_sets = nullptr;

    __device__ sums *parts_of(int round, int64_t set) const
    {
        return of_parts + (round * layout.sets + set) * layout.parts.value;
    }
};

// Gives every thread the total of those that share its set.
template <bool Gradient>
__device__ inline sums add_up_set(sums own, const norm_layout &layout)
{
    extern __shared__ sums of_threads[];
    const unsigned bits = layout.set_bits();

    if (layout.abreast_log == 0) {
        return add_up_block<Gradient>(own);
    }
    own.add_up<Gradient>(bits);
    if (bits < WARP) {
        return own;
    }
    __syncthreads();
    of_threads[threadIdx.x] = own;
    __syncthreads();
    own = {};
    for (unsigned other = threadIdx.x % WARP; other < blockDim.x; other += WARP) {
        if (((other ^ threadIdx.x) & ~bits) == 0) {
            own.add<Gradient>(of_threads[other]);
        }
    }
    return own;
}

template <bool Gradient>
__device__ inline sums add_stored(const sums *parts, int64_t count, unsigned first, unsigned step)
{
    sums own = {};

#pragma unroll 2
    for (int64_t i = first; i < count; i += step) {
        own.add<Gradient>(parts[i]);
    }
    return own;
}

// Writes one channel's value to the second output, and one to the third.
__device__ __noinline__ void write_pair(const norm_job &job, int64_t channel, double2 pair)
{
    store_real(job.outputs[1], channel, pair.x);
    store_real(job.outputs[2], channel, pair.y);
}

// A piece's sums become its share of a group's, in which each channel has its own gamma.
__device__ inline void weigh_piece(sums &own, const norm_job &job, const norm_piece &piece,
                                   double gamma)
{
    const unsigned lanes = 1 << job.layout.lanes_log;
    sums of_team = {own.grad, own.weighted, 0, 0};

    of_team.add_up<false>(lanes - 1);
    if (piece.number >= 0 && (threadIdx.x & (lanes - 1)) == 0) {
        job.of_pieces[piece.number] = {of_team.plain, of_team.squared};
    }
    if (piece.steps > 0) {
        own.grad *= gamma;
        own.weighted *= gamma;
    }
}

// Without `Sums`, it takes the running statistics.
template <typename T, bool Packed, bool Sums, bool Gradient>
__global__ void __launch_bounds__(MOST_NORM_THREADS, 2)
    normalize(const __grid_constant__ norm_job job, bool asks_early)
{
    using Batch = packet_batch<T, Packed, Gradient>;
    using Value = typename Batch::Value;
    const norm_layout &layout = job.layout;
    const bool measures = Sums && (!Gradient || job.measures);

    // A later launch starts where the one before it ended, as L2 still has that.
    const norm_piece piece =
        layout.piece_of<Batch::N>(job.stored_rounds % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    Batch batch;

    if (asks_early && job.stored_rounds == 0) {
#pragma unroll
        for (int u = 0; u < Batch::DEPTH; u++) {
            if (u < piece.steps) {
                prefetch(job.x.data + piece.offset_of(u) * job.x.size);
                if constexpr (Gradient) {
                    prefetch(job.grad.data + piece.offset_of(u) * job.grad.size);
                }
            }
        }
    }
    take_turn();
    batch.fetch(job, piece, 0);

    const raw_element raw_first =
        measures && job.count > 0 ? job.x.fetch(piece.set_start) : raw_element{};
    const raw_element raw_mean = job.running_mean.fetch_if_present(piece.channel);
    const raw_element raw_variance = job.running_var.fetch_if_present(piece.channel);
    const raw_element raw_gamma = job.gamma.fetch_if_present(piece.channel);
    const raw_element raw_beta =
        Gradient ? raw_element{} : job.beta.fetch_if_present(piece.channel);
    const auto running = [&] {
        return double2{job.running_mean.real(raw_mean, NAN),
                       job.running_var.real(raw_variance, NAN)};
    };
    const double gamma = job.gamma.real(raw_gamma, 1);

    double center = measures ? job.x.real(raw_first, 0) : running().x;
    sums total = {};

    for (int round = 0; Sums && round < job.rounds; round++) {
        const bool is_stored = round < job.stored_rounds;
        const bool is_part = !is_stored && layout.parts.value > 1;

        if (measures) {
            center = total.recentered(center, job.share);
        }
        if (is_stored) {
            total = add_stored<Gradient>(job.parts_of(round, piece.set), job.stored_parts,
                                         layout.place_in_set(), blockDim.x >> layout.abreast_log);
        } else {
            total = batch.sum(job, piece, center, !is_part);
            if (Gradient && layout.has_groups) {
                weigh_piece(total, job, piece, gamma);
            }
        }
        total = add_up_set<Gradient>(total, layout);
        if (is_part) {
            if (piece.leads_part) {
                job.parts_of(round, piece.set)[piece.part] = total;
            }
            return;
        }
        if (round + 1 < job.rounds && __syncthreads_and(total.is_centered(job.share))) {
            if (is_stored && job.stored_rounds < job.rounds) {
                return;
            }
            break;
        }
    }

    const set_moments moments(job, measures, center, total, running().y);
    const bool leads_set = piece.leads_part && piece.part == 0;

    if constexpr (Gradient) {
        batch.finish(
            job, piece,
            norm_gradient<Value>(job, moments, total, gamma, layout.has_groups ? 1 : gamma));
        if (leads_set && layout.has_groups) {
            job.of_sets[piece.set] = {moments.scale, moments.offset};
        } else if (leads_set) {
            write_pair(job, piece.set,
                       {job.count > 0 ? moments.weighted_of(total) : 0, total.grad});
        }
    } else {
        batch.finish(job, piece, norm_result<Value>(moments, gamma, job.beta.real(raw_beta, 0)));
        if (leads_set && !layout.has_groups) {
            write_pair(job, piece.set, moments.next_running(job, running()));
        }
    }
}

// A block takes a set, and leaves the sum of its parts in the first.
__global__ void __launch_bounds__(MOST_NORM_THREADS)
    merge_parts(const __grid_constant__ norm_job job)
{
    sums *parts = job.parts_of(job.stored_rounds, blockIdx.x);

    take_turn();
    const sums own = add_stored<true>(parts, job.layout.parts.value, threadIdx.x, blockDim.x);
    const sums total = add_up_block<true>(own);
    if (threadIdx.x == 0) {
        parts[0] = total;
    }
}

// A group norm's gradients of gamma and beta. A block takes a channel.
__global__ void __launch_bounds__(MOST_NORM_THREADS)
    sum_channels(const __grid_constant__ norm_job job, int64_t images)
{
    const norm_layout &layout = job.layout;
    const int64_t groups = layout.groups.value;

    take_turn();
    for (int64_t channel = blockIdx.x; channel < layout.channels; channel += gridDim.x) {
        const int64_t group = channel / layout.planes;
        sums own = {};

#pragma unroll 2
        for (uint64_t i = threadIdx.x; i < images * layout.chunks.value; i += blockDim.x) {
            const int64_t image = i / layout.chunks;
            const double2 piece =
                job.of_pieces[(image * layout.channels + channel) * layout.chunks.value +
                              i % layout.chunks];
            const double2 set = job.of_sets[image * groups + group];

            own.add<false>({(piece.y - set.y * piece.x) * set.x, piece.x, 0, 0});
        }
        own = add_up_block<false>(own);
        if (threadIdx.x == 0) {
            write_pair(job, channel, {own.plain, own.squared});
        }
    }
}

using norm_kernel = void (*)(norm_job, bool);

bool mixes_dtypes(const td_channel_norm &norm)
{
    return td_is_present(&norm.grad) && norm.grad.dtype != norm.x.dtype;
}

bool moves_in_packets(const td_channel_norm &norm)
{
    return norm.plane >= SHORTEST_PACKED_PLANE && !mixes_dtypes(norm);
}

template <typename T, bool Packed>
norm_kernel typed_kernel(const td_channel_norm &norm)
{
    return td_is_present(&norm.grad) ? normalize<T, Packed, true, true>
           : norm.measures           ? normalize<T, Packed, true, false>
                                     : normalize<T, Packed, false, false>;
}

norm_kernel kernel_for(const td_channel_norm &norm)
{
    norm_kernel kernel = normalize<void, false, true, true>;

    if (!mixes_dtypes(norm)) {
        with_float_type(norm.x.dtype, [&](auto type) {
            using T = decltype(type);

            kernel =
                moves_in_packets(norm) ? typed_kernel<T, true>(norm) : typed_kernel<T, false>(norm);
        });
    }
    return kernel;
}

norm_job job_of(const td_op_call *call, const td_channel_norm &norm)
{
    const td_tensor *out = call->outputs;
    const int packet_length = moves_in_packets(norm) ? 16 / td_dtype_size(norm.x.dtype) : 1;
    const bool is_wide = norm.x.dtype == TD_F64 || norm.grad.dtype == TD_F64;
    const int rounds = norm.measures ? rounds_of(is_wide) : td_is_present(&norm.grad);

    return {norm_settings_of(call, norm),
            {norm.x,
             norm.grad,
             norm.running_mean,
             norm.running_var,
             norm.gamma,
             norm.beta,
             {out[0], out[1], out[2]}},
            lay_out_norm(call->cuda, norm, packet_length, rounds > 0),
            rounds};
}

td_status run_sets(td_op_call *call, norm_job *job, norm_kernel kernel, td_error *error)
{
    const norm_layout &layout = job->layout;
    const unsigned parts = layout.parts.value;
    const launch_shape shape = {layout.blocks(), layout.threads,
                                layout.abreast_log ? layout.threads * sizeof(sums) : 0};
    const bool asks_early = pays_to_ask_early(td_tensor_bytes(&call->inputs[0]));

    if (parts > 1 && job->rounds > 0) {
        job->stored_parts = parts > MOST_PARTS ? 1 : parts;
        TD_TRY(call->workspace(call, &job->of_parts,
                               job->rounds * layout.sets * parts * sizeof(sums), error));
        for (; job->stored_rounds < job->rounds; job->stored_rounds++) {
            launch(call->cuda, kernel, shape, *job, asks_early);
            if (parts > MOST_PARTS) {
                launch(call->cuda, merge_parts, {unsigned(layout.sets), MOST_NORM_THREADS}, *job);
            }
        }
    }
    launch(call->cuda, kernel, shape, *job, asks_early);
    return TD_OK;
}

} // namespace

td_status td_channel_norm_on_cuda(td_op_call *call, td_error *error)
{
    const td_channel_norm norm = td_channel_norm_of(call);

    if (is_small_batch_norm(norm)) {
        launch_small_batch_norm(call, norm);
        return TD_OK;
    }

    norm_job job = job_of(call, norm);
    if (!norm.groups) {
        return run_sets(call, &job, kernel_for(norm), error);
    }

    const int64_t images = norm.plane > 0 ? norm.batch : 0;
    const int64_t pieces = images * job.layout.chunks.value; // of a channel
    if (td_is_present(&norm.grad)) {
        TD_TRY(
            call->workspace(call, &job.of_pieces, norm.channels * pieces * sizeof(double2), error));
        TD_TRY(call->workspace(call, &job.of_sets, images * norm.groups * sizeof(double2), error));
    }
    if (images > 0) {
        TD_TRY(run_sets(call, &job, kernel_for(norm), error));
    }
    if (td_is_present(&norm.grad)) {
        launch(call->cuda, sum_channels,
               {blocks_for(norm.channels, 1), pieces > 4 * WARP ? OP_THREADS : WARP}, job, images);
    }
    return TD_OK;
}
