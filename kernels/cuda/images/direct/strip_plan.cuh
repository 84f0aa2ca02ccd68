// How a convolution of 3 x 3 is cut into tiles.
//
// A strip is BAND rows of one image's response. All strips lie end to end along one line, each in a
// slot of the same width, and a tile is a stretch of that line for some of the channels. So images
// of any width fill the tiles. What a slot has to spare is the padding of the strips on both sides.
#ifndef TD_CUDA_IMAGES_DIRECT_STRIP_PLAN_CUH
#define TD_CUDA_IMAGES_DIRECT_STRIP_PLAN_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/images/direct/direct.cuh"

namespace strips
{

constexpr int SIDE = 3; // of the filter
constexpr int TAPS = SIDE * SIDE;
constexpr int BAND = 8;
constexpr int STEP = 2 * TD_BUNDLE; // the image's channels in a stage

constexpr int GROUPS = 2;    // that multiply
constexpr int PRODUCERS = 8; // warps
constexpr int ROUNDS = 3;    // the runs that a producing thread holds at once
constexpr int MAX_STAGES = 6;

// The producers' loads pass through L1, which has what shared memory leaves.
constexpr int MAX_SHARED_CELLS = (194 << 10) / sizeof(uint4);

// A patch is what a tile sees of one bundle of the image: a cell of 16 bytes for each pixel,
// column by column. A stride of 2 puts a column's even rows before its odd ones. Either way, the
// BAND cells that a tap takes from a column are neighbours.
struct patch_shape {
    int stride;

    __host__ __device__ constexpr int rows() const
    {
        return stride * (BAND - 1) + SIDE;
    }

    // It is odd, so that neighbouring columns are in different banks.
    __host__ __device__ constexpr int pitch() const
    {
        return rows() | 1;
    }

    __host__ __device__ constexpr int cell(int x, int y) const
    {
        return x * pitch() + y % stride * (BAND + 1) + y / stride;
    }
};

// A batch of planar images, with fewer than 2^31 elements.
struct planes {
    uint16_t *data;
    int images;
    int channels;
    int height;
    int width;

    planes(const td_view &view)
        : data(static_cast<uint16_t *>(view.data)), images(int(view.images)),
          channels(int(view.channels)), height(int(view.sizes[1])), width(int(view.sizes[2]))
    {
    }

    double elements() const
    {
        return double(images) * channels * height * width;
    }

    __device__ unsigned offset_of(unsigned image, int channel, int y, int x) const
    {
        return ((image * channels + channel) * height + y) * width + x;
    }
};

struct layer {
    planes image;
    planes response;
    int stride;
    int top; // padding
    int left;
    divisor bands; // of an image

    layer(const td_cuda_convolution &convolution)
        : image(convolution.views[TD_IMAGE]), response(convolution.views[TD_RESPONSE]),
          stride(int(convolution.windows[2].stride)), top(int(convolution.windows[1].padding)),
          left(int(convolution.windows[2].padding)), bands(TD_DIVIDE_UP(response.height, BAND))
    {
    }

    // What cuDNN takes, on the scale of plan::cycles. Its tiles have no empty pixels, but it needs
    // three launches, and its operands and result converted.
    double cycles_by_cudnn(int multiprocessors) const
    {
        const double filter = double(response.channels) * image.channels * TAPS;
        const double pixels = response.elements() / response.channels;
        const double products =
            pixels * TD_MAX(response.channels, GROUP_CHANNELS) * image.channels * TAPS;

        return 15000 + products / (1620 * multiprocessors) +
               (image.elements() + response.elements() + filter) / 580;
    }
};

// What the two groups of a block divide between them.
enum class split {
    channels,
    columns,
    steps
};

struct tiling {
    int columns; // of a group
    split by;
    int slot;

    // Into how many parts the groups divide this.
    __host__ __device__ int parts(split what) const
    {
        return by == what ? GROUPS : 1;
    }

    __host__ __device__ int width() const
    {
        return parts(split::columns) * columns;
    }

    __host__ __device__ int channels() const
    {
        return parts(split::channels) * GROUP_CHANNELS;
    }
};

// A tray is where a warp turns its sums into rows. Each lane has two, and a cell to spare.
__host__ __device__ constexpr int tray_pitch(int columns)
{
    return 2 * columns / 8 + 1;
}

// Shared memory has the stages and then the trays. A stage has the filter's part, and then a patch
// for each of its two bundles.
struct plan : layer, tiling {
    divisor slots;
    divisor period; // of the slots, in the image's columns, if a tile can have several
    int load_run;   // pixels that move together
    int store_run;
    int margin;       // columns of a patch before the first tap, which align its runs
    divisor row_runs; // of a patch
    int team = 2;     // warps that fill a patch together
    int filter_cells;
    int patch_cells;
    int stage_cells;
    int stages;
    divisor channel_tiles;
    int tiles;

    plan(const layer &whole, tiling cut) : layer(whole), tiling(cut), slots(slot)
    {
        const patch_shape patch = {stride};

        period = slot % width() == 0 ? INT32_MAX : stride * slot;
        load_run = (image.width | stride * slot) % 2 == 0 ? 2 : 1;
        store_run = 1 << __builtin_ctz(response.width | slot | 8);
        margin = left % load_run;
        row_runs = TD_DIVIDE_UP(margin + stride * (width() - 1) + SIDE, load_run);
        while (team * WARP * ROUNDS < int(row_runs.value) * patch.rows()) {
            team *= 2;
        }
        filter_cells = channels() * STEP * TAPS / TD_BUNDLE;
        patch_cells = patch.cell(row_runs.value * load_run, 0);
        stage_cells = TD_ROUND_UP(filter_cells + 2 * patch_cells, 8); // boxes align to 128 bytes
        stages = TD_MIN((MAX_SHARED_CELLS - tray_cells()) / stage_cells, MAX_STAGES);
        stages -= stages % parts(split::steps); // so that each stage is one group's
        channel_tiles = TD_DIVIDE_UP(response.channels, channels());
        tiles = channel_tiles.value * TD_DIVIDE_UP(response.images * bands.value * slot, width());
    }

    __host__ __device__ int steps() const
    {
        return image.channels / STEP;
    }

    int tray_cells() const
    {
        return GROUPS * GROUP_WARPS * WARP * tray_pitch(columns);
    }

    size_t shared_bytes() const
    {
        return (stages * stage_cells + tray_cells()) * sizeof(uint4);
    }

    // A group holds a stage until it has the next.
    bool works() const
    {
        return team <= PRODUCERS && stages >= 2 * parts(split::steps) &&
               steps() % parts(split::steps) == 0;
    }

    // An estimate, fitted to an H200. What limits a step is the traffic of shared memory, of which
    // a cycle moves 8 cells: the products' reads, and the stage's filling.
    double cycles(int multiprocessors) const
    {
        const int group_reads = TAPS * (2 * columns * BAND + 2 * GROUP_CHANNELS);
        const double step = (GROUPS / parts(split::steps) * group_reads + filter_cells) / 8 +
                            patch_cells * (load_run == 2 ? 1.75 : 2.5);
        const double ending = 500 + 160 * columns / store_run;

        return TD_DIVIDE_UP(tiles, multiprocessors) * (steps() * step + ending);
    }
};

// A slot may be whole tiles, which need no room for padding. Or it is the least that holds a strip
// and its padding, perhaps rounded up for longer runs.
template <typename Visit>
void for_tilings(const layer &whole, Visit visit)
{
    const int width = whole.response.width;
    const int least = TD_MAX(width, TD_DIVIDE_UP(whole.image.width + whole.left, whole.stride));

    for (const int columns : {32, 16, 8}) {
        for (const split by : {split::channels, split::columns, split::steps}) {
            const int tile = tiling{columns, by, 0}.width();

            for (const int slot :
                 {TD_ROUND_UP(width, tile), TD_ROUND_UP(least, 8), TD_ROUND_UP(least, 2), least}) {
                visit(tiling{columns, by, slot});
            }
        }
    }
}

inline plan best_plan(const layer &whole, int multiprocessors)
{
    plan best(whole, {8, split::channels, TD_ROUND_UP(whole.response.width, 8)}); // always works

    for_tilings(whole, [&](tiling cut) {
        const plan other(whole, cut);

        if (other.works() && other.cycles(multiprocessors) < best.cycles(multiprocessors)) {
            best = other;
        }
    });
    return best;
}

} // namespace strips

#endif
