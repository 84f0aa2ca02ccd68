// How the threads of an elementwise op share its output.
//
// A thread takes packets of neighbouring elements. What is left over is taken one element to a
// thread, and so is all of a small tensor, which then ends sooner.
#ifndef TD_CUDA_OPS_ELEMENTWISE_PLAN_CUH
#define TD_CUDA_OPS_ELEMENTWISE_PLAN_CUH

#include "kernels/cuda/common/lane.h"

constexpr int MAP_THREADS = 512; // at most
constexpr int AHEAD_BYTES = 1 << 20;

struct map_job {
    int64_t count;
    int packet_length;
    int read_size; // bytes for each element, of the inputs that are as large as the output
    int written_size;
    bool is_busy; // its threads spend much of their time on arithmetic
};

struct map_plan {
    int64_t count;
    int64_t packed;             // the elements that are in packets
    unsigned packet_blocks = 0; // the first take packets, and the others single elements
    int turns = 1;              // packets that a thread takes
    unsigned early_blocks = 0;  // the first ask L2 for their inputs while the previous kernel ends
    unsigned ahead = 0;         // each asks for the inputs so many elements on, unless this is 0
    unsigned blocks = 0;
    int threads = 256;
};

inline map_plan plan_map(const td_cuda_lane *lane, const map_job &job)
{
    const int64_t warp_for_each_scheduler = lane->multiprocessors * 128; // in threads
    const int64_t wave = lane->multiprocessors * 2048;
    const bool is_small = job.count <= warp_for_each_scheduler * TD_MIN(job.packet_length, 8);
    const int64_t packets = is_small ? 0 : job.count / job.packet_length;
    map_plan plan = {job.count, packets * job.packet_length};

    // Too few of a busy kernel's loads are in flight if each thread has only one, so it asks ahead.
    const bool asks_ahead =
        job.is_busy && job.read_size > 0 && job.packet_length * job.read_size < 32;
    const bool waits_for_memory = !job.is_busy || (asks_ahead && job.read_size >= 4);

    // A GPU starts about one block a nanosecond, which limits those that move little. Where
    // arithmetic is the limit, a second turn spares a thread's setting up.
    if (is_small && job.count > warp_for_each_scheduler) {
        plan.threads = MAP_THREADS;
    } else if (packets > wave && job.packet_length * (job.read_size + job.written_size) < 32) {
        plan.turns = 2;
    } else if (packets > 3 * wave && !waits_for_memory) {
        plan.turns = 2;
        plan.threads = 128;
    }

    const int span = plan.threads * plan.turns * job.packet_length;
    plan.packet_blocks = unsigned(TD_DIVIDE_UP(plan.packed, span));
    plan.blocks =
        plan.packet_blocks + unsigned(TD_DIVIDE_UP(job.count - plan.packed, plan.threads));

    // For more bytes than these, asking at the start costs more than it gains.
    if (job.count * job.read_size <= (asks_ahead ? 12 : 4) << 20) {
        plan.early_blocks = job.read_size > 0 ? plan.packet_blocks : 0;
    } else if (asks_ahead) {
        plan.early_blocks = AHEAD_BYTES / job.read_size / span;
        plan.ahead = plan.early_blocks * span;
    }
    return plan;
}

#endif
