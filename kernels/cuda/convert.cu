// Brings a checkpoint's weights into the type and the layout that the kernels read.
#include "kernels/cuda/common/launch.cuh"

namespace
{

constexpr int SIDE = 32;
constexpr int LINES = 8;

// A block moves one square, through shared memory so that reads and writes both run along rows.
template <typename To, typename From>
__global__ void convert(To *out, int out_stride, const From *in, int rows, int columns,
                        bool transposed)
{
    __shared__ float square[SIDE][SIDE + 1];
    const int top = blockIdx.x * SIDE;
    const int left = blockIdx.y * SIDE;

    for (int line = threadIdx.y; line < SIDE; line += LINES) {
        const int i = transposed ? threadIdx.x : line;
        const int j = transposed ? line : threadIdx.x;

        if (top + i < rows && left + j < columns) {
            square[i][j] = float(in[transposed ? (size_t)(left + j) * rows + top + i
                                               : (size_t)(top + i) * columns + left + j]);
        }
    }
    __syncthreads();
    for (int i = threadIdx.y, j = threadIdx.x; i < SIDE; i += LINES) {
        if (top + i < rows && left + j < columns) {
            out[(size_t)(top + i) * out_stride + left + j] = To(square[i][j]);
        }
    }
}

} // namespace

void td_cuda_convert(td_weight out, td_dtype to, const void *in, td_dtype from, int rows,
                     int columns, bool transposed, cudaStream_t stream)
{
    const dim3 blocks(TD_DIVIDE_UP(rows, SIDE), TD_DIVIDE_UP(columns, SIDE));

    with_type(to, [&](auto to_type) {
        with_type(from, [&](auto from_type) {
            convert<<<blocks, dim3(SIDE, LINES), 0, stream>>>(
                (decltype(to_type) *)out.data, out.columns, (const decltype(from_type) *)in, rows,
                columns, transposed);
        });
    });
}
