// Reads a float of any dtype with no branch, so that a thread can have several on their way.
#ifndef TD_CUDA_CHANNEL_NORM_RAW_ELEMENT_CUH
#define TD_CUDA_CHANNEL_NORM_RAW_ELEMENT_CUH

#include "kernels/cuda/ops/elements.cuh"

// The aligned 8 bytes that hold an element.
struct raw_element {
    uint64_t word;
    int shift;

    __device__ uint64_t bits() const
    {
        return word >> shift;
    }
};

struct raw_elements {
    const char *data = nullptr; // none if the tensor is absent
    td_dtype dtype = TD_DTYPE_NONE;
    int size = 0;

    raw_elements() = default;

    raw_elements(const td_tensor &tensor)
    {
        if (td_is_present(&tensor)) {
            data = static_cast<const char *>(tensor.data);
            dtype = tensor.dtype;
            size = int(td_dtype_size(dtype));
        }
    }

    __device__ raw_element fetch(uint64_t index) const
    {
        const uint64_t place = index * unsigned(size);

        return {*reinterpret_cast<const uint64_t *>(data + (place & ~uint64_t(7))),
                int(place % 8 * 8)};
    }

    __device__ raw_element fetch_if_present(uint64_t index) const
    {
        return data ? fetch(index) : raw_element{};
    }

    __device__ double real(raw_element element, double if_absent) const
    {
        const uint32_t bits = uint32_t(element.bits());
        const float narrow = dtype == TD_F16 ? __half2float(__ushort_as_half(bits))
                                             : __uint_as_float(size == 2 ? bits << 16 : bits);

        return !data ? if_absent : size == 8 ? __longlong_as_double(element.word) : narrow;
    }
};

#endif
