// Reads each chunk of each tensor once, and hashes and measures it while it is in the cache.
#include "engine/model/checkpoint/scan.h"

#include <math.h>
#include <pthread.h>

#include "engine/model/checkpoint/elements.h"
#include "engine/model/checkpoint/fingerprint.h"

#define BLOCK_COLUMNS 4096

// NOLINTNEXTLINE(misc-redundant-expression): they are equal, but only one may ever change.
_Static_assert(TD_DIGEST_CHUNK <= TD_READER_BYTES, "a reader's scratch memory holds a chunk");

typedef struct {
    size_t tensor;
    size_t offset;
    float largest;
} chunk;

typedef struct {
    td_shards *shards;
    const td_square_sums *squares;
    const td_vector_kernels *vector;
    pthread_mutex_t lock; // of every sum
    chunk *chunks;
    XXH128_canonical_t *digests; // of each chunk
} scan;

// A run of a stored matrix's elements. It may begin and end within a row.
typedef struct {
    const char *data;
    td_dtype dtype;
    size_t first;
    size_t end;
    size_t columns; // of the matrix
} span;

// The elements that `whole` has in these columns of a row. It may be empty.
static span cut(span whole, size_t row, size_t left, size_t right)
{
    span part = whole;

    part.first = TD_MIN(TD_MAX(row * whole.columns + left, whole.first), whole.end);
    part.end = TD_MAX(TD_MIN(row * whole.columns + right, whole.end), part.first);
    part.data += (part.first - whole.first) * td_dtype_size(whole.dtype);
    return part;
}

static void sum_down_columns(scan *self, const td_square_sums *wanted, span whole)
{
    for (size_t left = 0; left < whole.columns; left += BLOCK_COLUMNS) {
        const size_t right = TD_MIN(left + BLOCK_COLUMNS, whole.columns);
        float sums[BLOCK_COLUMNS];
        bool is_begun = false;

        for (size_t row = whole.first / whole.columns; row * whole.columns < whole.end; row++) {
            const span part = cut(whole, row, left, right);

            if (part.first == part.end) {
                continue;
            }
            if (!is_begun) {
                memset(sums, 0, sizeof sums);
                is_begun = true;
            }
            self->vector->add_squares(sums + (part.first % whole.columns - left), part.data,
                                      part.dtype, wanted->scales[row], part.end - part.first);
        }
        if (is_begun) {
            pthread_mutex_lock(&self->lock);
            for (size_t column = left; column < right; column++) {
                wanted->sums[column] += sums[column - left];
            }
            pthread_mutex_unlock(&self->lock);
        }
    }
}

static void sum_along_rows(scan *self, const td_square_sums *wanted, span whole)
{
    for (size_t row = whole.first / whole.columns; row * whole.columns < whole.end; row++) {
        const span part = cut(whole, row, 0, whole.columns);
        const size_t count = part.end - part.first;
        const float sum = self->vector->sum_squares(
            part.data, part.dtype, wanted->scales + part.first % whole.columns, count);

        // Another chunk has the rest of a partial row.
        if (count < whole.columns) {
            pthread_mutex_lock(&self->lock);
            wanted->sums[row] += sum;
            pthread_mutex_unlock(&self->lock);
        } else {
            wanted->sums[row] += sum;
        }
    }
}

// As bits, in which NaN is above infinity.
static float larger_magnitude(float a, float b)
{
    return td_bits_float(TD_MAX(td_float_bits(a), td_float_bits(b)));
}

static void measure(scan *self, chunk *own, const void *data, td_dtype dtype, size_t first,
                    size_t count)
{
    const td_square_sums *wanted = self->squares ? &self->squares[own->tensor] : NULL;

    own->largest =
        larger_magnitude(own->largest, self->vector->largest_magnitude(data, dtype, count));
    if (wanted && wanted->scales) {
        const span whole = {data, dtype, first, first + count,
                            (size_t)self->shards->tensors[own->tensor].header->shape[1]};

        (wanted->transposed ? sum_down_columns : sum_along_rows)(self, wanted, whole);
    }
}

// A chunk is whole blocks.
static size_t chunk_size(const td_stored_tensor *tensor)
{
    return TD_DIGEST_CHUNK -
           (tensor->quantized ? TD_DIGEST_CHUNK % tensor->quantized->block_bytes : 0);
}

static size_t chunk_count(const td_stored_tensor *tensor)
{
    return TD_DIVIDE_UP(tensor->header->size, chunk_size(tensor));
}

static td_status scan_chunk(void *context, size_t item, int reader, void *data, td_error *error)
{
    scan *self = context;
    chunk *own = &self->chunks[item];
    const td_stored_tensor *tensor = &self->shards->tensors[own->tensor];
    const size_t size = TD_MIN(tensor->header->size - own->offset, chunk_size(tensor));

    (void)reader;
    TD_TRY(td_stored_read(tensor, data, own->offset, size, error));
    self->digests[item] = td_digest(data, size);
    if (!td_is_weight_type(tensor)) {
        return TD_OK;
    }

    const size_t first = td_stored_count(tensor, own->offset);
    const size_t count = td_stored_count(tensor, size);
    if (!tensor->quantized) {
        measure(self, own, data, tensor->header->dtype, first, count);
        return TD_OK;
    }

    float values[16 * TD_MAX_LEVELS];
    for (size_t done = 0; done < count; done += TD_COUNT(values)) {
        const size_t part = TD_MIN(count - done, TD_COUNT(values));

        td_stored_widen(values, tensor, (char *)data + td_stored_bytes(tensor, done), part);
        measure(self, own, values, TD_F32, first + done, part);
    }
    return TD_OK;
}

static td_status scan_all(scan *self, td_readers readers, td_error *error)
{
    td_stored_tensor *tensors = self->shards->tensors;
    size_t count = 0;

    for (size_t i = 0; i < self->shards->tensor_count; i++) {
        for (size_t j = 0; j < chunk_count(&tensors[i]); j++) {
            self->chunks[count++] = (chunk){.tensor = i, .offset = j * chunk_size(&tensors[i])};
        }
    }
    TD_TRY(td_parallel_read(readers, count, scan_chunk, self, error));

    for (size_t i = 0, next = 0; i < self->shards->tensor_count; i++) {
        tensors[i].largest = 0;
        tensors[i].digest =
            td_digest(&self->digests[next], chunk_count(&tensors[i]) * sizeof *self->digests);
        for (size_t j = 0; j < chunk_count(&tensors[i]); j++, next++) {
            tensors[i].largest = larger_magnitude(tensors[i].largest, self->chunks[next].largest);
        }
    }

    // A file that changed meanwhile would explain whatever else is wrong with its values.
    return td_shards_check_unchanged(self->shards, error);
}

td_status td_scan_tensors(td_shards *shards, const td_square_sums *squares, td_readers readers,
                          td_error *error)
{
    scan self = {shards, squares, td_best_vector_kernels(), .lock = PTHREAD_MUTEX_INITIALIZER};
    size_t count = 0;

    for (size_t i = 0; i < shards->tensor_count; i++) {
        count += chunk_count(&shards->tensors[i]);
    }
    self.chunks = TD_NEW(chunk, count);
    self.digests = TD_NEW(XXH128_canonical_t, count);

    const td_status status =
        self.chunks && self.digests ? scan_all(&self, readers, error) : td_fail_memory(error);
    td_free(self.digests);
    td_free(self.chunks);
    pthread_mutex_destroy(&self.lock);
    return status;
}

td_status td_check_finite(const td_stored_tensor *tensor, td_error *error)
{
    if (isfinite(tensor->largest)) {
        return TD_OK;
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "tensor %s holds %s. Its training diverged, or it overflowed when it was "
                   "converted; use another checkpoint",
                   tensor->header->name, isnan(tensor->largest) ? "NaN" : "an infinity");
}
