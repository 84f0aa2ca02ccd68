// Any convolution as a product of two matrices, of which one is gathered from an image.
//
// A place is where a window lies, and a term is a tap of a channel. The gathered matrix has an
// element for each place and term. The other one is the filter, and the sums then run over terms,
// or it is the response, and they run over places. Its rows are the result's.
//
// A transposed convolution is a plain one for each phase: the pixels whose coordinates leave the
// same remainders by the strides, and which therefore meet the same taps.
#ifndef TD_CUDA_IMAGES_DIRECT_GATHER_JOB_CUH
#define TD_CUDA_IMAGES_DIRECT_GATHER_JOB_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/images/direct/epilogue.cuh"

namespace gather
{

constexpr int MAX_PHASES = 4; // along an axis
constexpr int TAP_BITS = 31;  // for the taps of all axes
constexpr unsigned NO_TERM = 1u << TAP_BITS;

// A place's and a term's offsets add up to an element of the image, unless they share a bit. A
// term has those of its taps, and a place those of the taps that miss the image.
struct alignas(8) reach {
    int offset;
    unsigned bits;
};

struct entry {
    reach in_image;
    int offset; // in the tensor that has this place or term itself. Negative beyond the last
};

struct phase {
    divisor places;
    divisor taps;
    int origin;      // where the first window begins
    int first_place; // an offset, as in an entry
    int first_tap;   // likewise
    int tap_count;   // may be 0, which no divisor can
    int place_count;
};

struct axis {
    phase phases[MAX_PHASES];
    divisor phase_count;
    divisor dilation;
    int stride;
    int size; // of the image
    int pitch;
    int place_pitch;
    int tap_pitch;
    int first_bit;
};

// The distances between a tensor's rows and groups.
struct matrix {
    void *data;
    int row_pitch;
    int group_pitch;
};

struct geometry {
    axis axes[TD_IMAGE_AXES];
    int first_axis; // those before it have one place and one tap
    int images;
    int channels; // of the image, in a group
    int image_pitch;
    int channel_pitch;
    int places_image_pitch;
    int terms_channel_pitch;
};

// The places and terms of one phase.
struct indexer {
    const geometry &shape;
    int own[TD_IMAGE_AXES] = {};
    unsigned places = shape.images;
    unsigned terms = shape.channels;

    __device__ indexer(const geometry &of, unsigned number) : shape(of)
    {
#pragma unroll
        for (int i = TD_IMAGE_AXES - 1; i >= 0; i--) {
            const axis &along = shape.axes[i];

            own[i] = number % along.phase_count;
            number = number / along.phase_count;
            places *= along.phases[own[i]].place_count;
            terms *= along.phases[own[i]].tap_count;
        }
    }

    __device__ entry place(unsigned index) const
    {
        if (index >= places) {
            return {{0, UINT32_MAX}, -1};
        }
        entry made = {{0, UINT32_MAX}, 0};
#pragma unroll
        for (int i = TD_IMAGE_AXES - 1; i >= 0; i--) {
            if (i < shape.first_axis) {
                continue;
            }
            const axis &along = shape.axes[i];
            const phase &in = along.phases[own[i]];
            const int at = index % in.places;
            const int start = at * along.stride + in.origin;
            const auto taps_before = [&](int edge) {
                const unsigned distance = max(edge - start, 0) + along.dilation.value - 1;

                return min(distance / along.dilation, in.tap_count);
            };

            made.in_image.bits ^= ((1u << taps_before(along.size)) - (1u << taps_before(0)))
                                  << along.first_bit;
            made.in_image.offset += start * along.pitch;
            made.offset += in.first_place + at * along.place_pitch;
            index = index / in.places;
        }
        made.in_image.offset += index * shape.image_pitch;
        made.offset += index * shape.places_image_pitch;
        return made;
    }

    __device__ entry term(unsigned index) const
    {
        if (index >= terms) {
            return {{0, NO_TERM}, -1};
        }
        entry made = {};
#pragma unroll
        for (int i = TD_IMAGE_AXES - 1; i >= 0; i--) {
            if (i < shape.first_axis) {
                continue;
            }
            const axis &along = shape.axes[i];
            const phase &in = along.phases[own[i]];
            const int tap = index % in.taps;

            made.in_image.bits |= 1u << (along.first_bit + tap);
            made.in_image.offset += tap * along.dilation.value * along.pitch;
            made.offset += in.first_tap + tap * along.tap_pitch;
            index = index / in.taps;
        }
        made.in_image.offset += index * shape.channel_pitch;
        made.offset += index * shape.terms_channel_pitch;
        return made;
    }
};

// ---- From a convolution ----

// Of the tensor that the windows lie on, and of the one that has a pixel for each.
inline td_role gathered_role(const td_cuda_convolution &convolution)
{
    return convolution.result == TD_IMAGE ? TD_RESPONSE : TD_IMAGE;
}

inline td_role placed_role(const td_cuda_convolution &convolution)
{
    return convolution.result == TD_IMAGE ? TD_IMAGE : TD_RESPONSE;
}

inline phase phase_of(int64_t places, int64_t taps, int64_t origin, int64_t first_place,
                      int64_t first_tap)
{
    return {unsigned(TD_MAX(places, 1)),
            unsigned(TD_MAX(taps, 1)),
            int(origin),
            int(first_place),
            int(first_tap),
            int(taps),
            int(places)};
}

// A transposed window meets its taps from the last to the first.
inline void transpose_axis(axis &along, const td_window &window, int64_t places)
{
    const int64_t stride = window.stride;

    for (int64_t rest = 0; rest < stride; rest++) {
        const int64_t first = (rest + window.padding) % stride;
        const int64_t taps = (window.taps - first + stride - 1) / stride;

        along.phases[rest] =
            phase_of((places - rest + stride - 1) / stride, taps,
                     (rest + window.padding) / stride - (taps - 1) * window.dilation,
                     rest * along.place_pitch, (first + (taps - 1) * stride) * along.tap_pitch);
    }
    along.phase_count = unsigned(stride);
    along.stride = 1;
    along.place_pitch *= int(stride);
    along.tap_pitch *= -int(stride);
}

inline geometry geometry_of(const td_cuda_convolution &convolution)
{
    const bool transposed = convolution.result == TD_IMAGE;
    const td_view &image = convolution.views[gathered_role(convolution)];
    const td_view &placed = convolution.views[placed_role(convolution)];
    const td_view &filter = convolution.views[TD_FILTER];
    geometry shape = {{},
                      TD_IMAGE_AXES - 1,
                      int(image.images),
                      int(image.channels / convolution.groups),
                      int(image.image_stride),
                      int(image.channel_stride),
                      int(placed.image_stride),
                      int(transposed ? filter.image_stride : filter.channel_stride)};
    int64_t pitches[] = {image.pixel_stride, placed.pixel_stride, filter.pixel_stride};
    int bits = 0;

    for (int i = TD_IMAGE_AXES - 1; i >= 0; i--) {
        const td_window &window = convolution.windows[i];
        axis &along = shape.axes[i];

        along = {{phase_of(placed.sizes[i], window.taps, -window.padding, 0, 0)},
                 1,
                 unsigned(window.dilation),
                 int(window.stride),
                 int(image.sizes[i]),
                 int(pitches[0]),
                 int(pitches[1]),
                 int(pitches[2]),
                 bits};
        if (transposed) {
            transpose_axis(along, window, placed.sizes[i]);
        }
        if (image.sizes[i] * placed.sizes[i] * window.taps * window.stride > 1 || window.padding) {
            shape.first_axis = i;
        }
        bits += int(window.taps);
        pitches[0] *= image.sizes[i];
        pitches[1] *= placed.sizes[i];
        pitches[2] *= window.taps;
    }
    return shape;
}

// Whether its offsets are ints, even those of taps that miss the image, and its taps have bits.
inline bool has_geometry(const td_cuda_convolution &convolution)
{
    const td_view &image = convolution.views[gathered_role(convolution)];
    const td_view &placed = convolution.views[placed_role(convolution)];
    double reached = double(image.pixel_stride);
    int64_t bits = 0;
    bool has = true;

    for (int i = 0; i < TD_IMAGE_AXES; i++) {
        const auto [taps, stride, padding, dilation] = convolution.windows[i];

        bits += taps;
        reached *= double(TD_MAX(image.sizes[i], placed.sizes[i])) + 2.0 * padding +
                   double(taps) * dilation - 1;
        has &= convolution.result != TD_IMAGE || stride == 1 ||
               (stride <= MAX_PHASES && dilation == 1);
    }
    for (const td_role role : {TD_RESPONSE, TD_IMAGE, TD_FILTER}) {
        const td_view &view = convolution.views[role];

        has &= view.images * view.image_stride <= INT32_MAX / (2 * MAX_PHASES);
    }
    return has && bits <= TAP_BITS && reached <= INT32_MAX / 2;
}

} // namespace gather

#endif
