// The lines that are ordered, where the results go, and the ways to get from one to the other.
#ifndef TD_CUDA_ORDER_LINES_CUH
#define TD_CUDA_ORDER_LINES_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/order/keys.cuh"

namespace order
{

// Lines of `size` values each, in a tensor [outer, size, inner].
struct layout {
    int64_t size;
    long_divisor inner = 1;

    __host__ __device__ bool is_dense() const
    {
        return inner.value == 1;
    }

    __device__ int64_t index_of(int64_t line, int64_t place) const
    {
        if (is_dense()) {
            return line * size + place;
        }
        return line + (line / inner * (size - 1) + place) * inner.value;
    }
};

struct lines : layout {
    int64_t count;
    const void *data;
    key_rule rule;

    // If the lines were picked out of longer ones, in groups of 2^group_bits neighbours, this has
    // the number that each group had there.
    const int64_t *origins = nullptr;
    int group_bits = 0;

    size_t value_bytes() const
    {
        return td_key_bits(rule.dtype) / 8;
    }

    template <typename Bits>
    __device__ const Bits *start_of(int64_t line) const
    {
        return static_cast<const Bits *>(data) + index_of(line, 0);
    }

    template <typename Bits>
    __device__ Bits at(int64_t line, int64_t place) const
    {
        return static_cast<const Bits *>(data)[index_of(line, place)];
    }

    __device__ int64_t origin_of(int64_t line, int64_t place) const
    {
        if (!origins) {
            return place;
        }
        const int64_t group = origins[line * (size >> group_bits) + (place >> group_bits)];

        return group << group_bits | (place & ((1 << group_bits) - 1));
    }
};

// For the first `size` values of each line in order, or for its median. Any of these may be absent.
struct results : layout {
    void *values = nullptr;
    int64_t *places = nullptr;
    any_elements medians = {};

    template <typename Bits>
    __device__ void write(const lines &in, int64_t line, int64_t rank, key_type<Bits> key,
                          int64_t place) const
    {
        const int64_t to = index_of(line, rank);

        if (values) {
            static_cast<Bits *>(values)[to] = in.rule.is_shared<Bits>(key)
                                                  ? in.at<Bits>(line, place)
                                                  : in.rule.bits_of<Bits>(key);
        }
        if (places) {
            places[to] = in.origin_of(line, place);
        }
    }

    // From the keys of the two middle values, and of the last.
    template <typename Bits>
    __device__ void write_median(const lines &in, int64_t line, key_type<Bits> low,
                                 key_type<Bits> high, key_type<Bits> last) const
    {
        medians.store(line, td_median_of(in.rule.real_of<Bits>(low), in.rule.real_of<Bits>(high),
                                         in.rule.real_of<Bits>(last)));
    }
};

// ---- Sorting ----

// For lines of at most 4,096 values.
void sort_by_counting(const td_cuda_lane *lane, const lines &in, const results &out);

// For lines of at most 256 values. It is the only sort that also finds medians.
void sort_by_merging(const td_cuda_lane *lane, const lines &in, const results &out);

void sort_by_digits_in_block(const td_cuda_lane *lane, const lines &in, const results &out);
bool fits_block_digits(const td_cuda_lane *lane, const lines &in);

td_status sort_by_digits_in_grid(td_op_call *call, const lines &in, const results &out,
                                 td_error *error);

// ---- Selecting ----

// These find medians, or the values that would come first, which they leave in the line's order.
void select_in_block(const td_cuda_lane *lane, const lines &in, const results &out);
bool fits_block_selection(const td_cuda_lane *lane, const lines &in);

td_status select_in_grid(td_op_call *call, const lines &in, const results &out, td_error *error);

// ---- Groups of neighbours, for topk ----

// A group has 32, 128 or 512 values.
constexpr int LEAST_GROUP_BITS = 5;
constexpr int MOST_GROUP_BITS = 9;

// Writes the greatest value of each group, densely.
void find_group_maxima(const td_cuda_lane *lane, const lines &in, int group_bits, void *maxima);

// Fills the dense lines `out` with the groups that its origins name, or with all if it has none.
// The least value pads a group at the end of a line.
void copy_groups(const td_cuda_lane *lane, const lines &in, const lines &out);

} // namespace order

#endif
