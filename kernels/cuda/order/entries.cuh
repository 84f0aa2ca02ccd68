// What a block sorts. An entry is a key followed by its place in the line. No two are equal, so
// every way to sort them is stable.
#ifndef TD_CUDA_ORDER_ENTRIES_CUH
#define TD_CUDA_ORDER_ENTRIES_CUH

#include "kernels/cuda/order/staging.cuh"

namespace order
{

template <typename Bits>
struct entries_of {
    using type = std::conditional_t<sizeof(Bits) == 8, unsigned __int128,
                                    std::conditional_t<sizeof(Bits) == 4, uint64_t, uint32_t>>;
    static constexpr int PLACE_BITS = 4 * sizeof(type);

    // It pads a line, and comes after every entry.
    static constexpr type NONE = ~type(0);

    static __device__ type make(key_type<Bits> key, unsigned place)
    {
        return type(key) << PLACE_BITS | place;
    }

    static __device__ key_type<Bits> key(type entry)
    {
        return key_type<Bits>(entry >> PLACE_BITS);
    }

    static __device__ void stage(const lines &in, const walk &path, int pitch)
    {
        order::stage<Bits>(in, path, [&](spot at, key_type<Bits> key) {
            staged<type>()[at.line * pitch + at.place] = make(key, at.place);
        });
        __syncthreads();
    }

    static __device__ void write(const lines &in, const results &out, int64_t line, int rank,
                                 type entry)
    {
        out.write<Bits>(in, line, rank, key(entry), uint16_t(entry));
    }
};

inline int64_t entry_bytes(const lines &in)
{
    return TD_MAX(2 * in.value_bytes(), 4);
}

} // namespace order

#endif
