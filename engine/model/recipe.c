// Cuts weights into pieces, and makes each piece from the file's bytes.
#include "engine/model/recipe.h"

#include "kernels/cpu/vector.h"

#define PIECE_ELEMENTS ((int)(TD_MAX_PIECE_BYTES / sizeof(float)))

// A transposed piece has at least this many stored rows, so that the rows that it writes are long
// enough to copy quickly.
#define MIN_TRANSPOSED_ROWS 128

// ---- Layout ----

td_weight td_weight_layout(const td_recipe *recipe)
{
    return (td_weight){
        .rows = recipe->kind == TD_WEIGHT_MATRIX ? td_padded(recipe->rows) : recipe->rows,
        .columns = td_padded(recipe->columns),
    };
}

td_dtype td_weight_dtype(const td_recipe *recipe, td_dtype dtype)
{
    return recipe->kind == TD_WEIGHT_MATRIX ? dtype : TD_F32;
}

size_t td_weight_bytes(const td_recipe *recipe, td_dtype dtype)
{
    const td_weight layout = td_weight_layout(recipe);

    return (size_t)layout.rows * layout.columns * td_dtype_size(td_weight_dtype(recipe, dtype));
}

size_t td_piece_pitch(const td_piece *piece, const td_weight *weight)
{
    return weight->columns * td_dtype_size(piece->dtype);
}

void *td_piece_place(const td_piece *piece, const td_weight *weight)
{
    return (char *)weight->data + piece->top * td_piece_pitch(piece, weight) +
           piece->left * td_dtype_size(piece->dtype);
}

// ---- Making a piece ----

// The piece's rectangle in the stored tensor.
typedef struct {
    td_dtype dtype;
    size_t top;
    size_t left;
    size_t rows;
    size_t columns;
    size_t width; // of the tensor
} stored_part;

static stored_part stored_part_of(const td_piece *piece)
{
    const td_recipe *recipe = piece->recipe;
    const td_dtype dtype = recipe->tensor->header->dtype;

    return recipe->transposed ? (stored_part){dtype,          piece->left, piece->top,
                                              piece->columns, piece->rows, recipe->rows}
                              : (stored_part){dtype,       piece->top,     piece->left,
                                              piece->rows, piece->columns, recipe->columns};
}

static td_status read_part(char *out, const td_stored_tensor *tensor, stored_part part,
                           td_error *error)
{
    const size_t element = td_dtype_size(part.dtype);
    const size_t rows_at_once = part.columns == part.width ? part.rows : 1;

    for (size_t row = 0; row < part.rows; row += rows_at_once) {
        TD_TRY(td_stored_read(tensor, out + row * part.columns * element,
                              ((part.top + row) * part.width + part.left) * element,
                              rows_at_once * part.columns * element, error));
    }
    return TD_OK;
}

static void convert(const td_piece *piece, char *out, size_t pitch, const char *in,
                    stored_part part)
{
    const td_vector_kernels *vector = td_best_vector_kernels();
    const size_t from_size = td_dtype_size(part.dtype);
    const size_t to_size = td_dtype_size(piece->dtype);
    float line[16 * TD_PADDING];

    for (size_t row = 0; row < part.rows; row++) {
        for (size_t left = 0; left < part.columns; left += TD_COUNT(line)) {
            const size_t count = TD_MIN(part.columns - left, TD_COUNT(line));

            vector->widen(line, in + (row * part.columns + left) * from_size, part.dtype, count);
            vector->narrow(out + row * pitch + left * to_size, line, piece->dtype, count);
        }
    }
}

// A square at a time, which stays in the cache.
static void convert_transposed(const td_piece *piece, char *out, size_t pitch, const char *in,
                               stored_part part)
{
    const td_vector_kernels *vector = td_best_vector_kernels();
    const size_t from_size = td_dtype_size(part.dtype);
    const size_t to_size = td_dtype_size(piece->dtype);
    float square[TD_PADDING][TD_PADDING] = {0};
    float line[TD_PADDING];

    for (size_t left = 0; left < part.columns; left += TD_PADDING) {
        for (size_t top = 0; top < part.rows; top += TD_PADDING) {
            const size_t rows = TD_MIN(part.rows - top, TD_PADDING);
            const size_t columns = TD_MIN(part.columns - left, TD_PADDING);

            for (size_t i = 0; i < rows; i++) {
                vector->widen(square[i], in + ((top + i) * part.columns + left) * from_size,
                              part.dtype, columns);
            }
            for (size_t j = 0; j < columns; j++) {
                for (size_t i = 0; i < TD_PADDING; i++) {
                    line[i] = square[i][j];
                }
                vector->narrow(out + (left + j) * pitch + top * to_size, line, piece->dtype, rows);
            }
        }
    }
}

td_status td_piece_make(const td_piece *piece, void *out, size_t pitch, void *scratch,
                        td_error *error)
{
    const td_recipe *recipe = piece->recipe;
    const stored_part part = stored_part_of(piece);

    if (!recipe->transposed && part.dtype == piece->dtype &&
        pitch == part.columns * td_dtype_size(part.dtype)) {
        return read_part(out, recipe->tensor, part, error);
    }
    TD_TRY(read_part(scratch, recipe->tensor, part, error));
    (recipe->transposed ? convert_transposed : convert)(piece, out, pitch, scratch, part);
    return TD_OK;
}

// ---- All pieces ----

typedef struct {
    td_piece *items;
    size_t count;
    size_t capacity;
    td_piece_work *work;
    void *context;
} piece_list;

// Pieces take whole stored rows where they can, since those are one read. Their edges within a
// weight's row are at multiples of TD_PADDING.
static td_status add_pieces(piece_list *list, td_piece piece, td_error *error)
{
    const td_recipe *recipe = piece.recipe;
    const bool transposed = recipe->transposed;
    const int width = transposed ? recipe->rows : recipe->columns;
    const int widest = PIECE_ELEMENTS / (transposed ? MIN_TRANSPOSED_ROWS : 1);
    const int across = td_padded(TD_DIVIDE_UP(width, TD_DIVIDE_UP(width, widest)));
    const int down = PIECE_ELEMENTS / across;
    const int rows = transposed ? across : down;
    const int columns = transposed ? down - down % TD_PADDING : across;

    for (piece.left = 0; piece.left < recipe->columns; piece.left += columns) {
        for (piece.top = 0; piece.top < recipe->rows; piece.top += rows) {
            if (!td_reserve(&list->items, &list->capacity, list->count + 1, sizeof piece)) {
                return td_fail_memory(error);
            }
            piece.rows = TD_MIN(recipe->rows - piece.top, rows);
            piece.columns = TD_MIN(recipe->columns - piece.left, columns);
            list->items[list->count++] = piece;
        }
    }
    return TD_OK;
}

static td_status visit_piece(void *context, size_t item, int reader, void *scratch, td_error *error)
{
    const piece_list *list = context;

    return list->work(list->context, &list->items[item], reader, scratch, error);
}

td_status td_for_each_piece(const td_recipe *recipes, size_t count, td_dtype dtype,
                            td_readers readers, td_piece_work *work, void *context, td_error *error)
{
    piece_list list = {.work = work, .context = context};
    td_status status = TD_OK;

    for (size_t i = 0; i < count && status == TD_OK; i++) {
        const td_piece first = {&recipes[i], i, .dtype = td_weight_dtype(&recipes[i], dtype)};

        status = add_pieces(&list, first, error);
    }
    if (status == TD_OK) {
        status = td_parallel_read(readers, list.count, visit_piece, &list, error);
    }
    td_free(list.items);
    return status;
}

static td_status make_in_place(void *context, const td_piece *piece, int reader, void *scratch,
                               td_error *error)
{
    const td_weight *weight = (td_weight *)context + piece->weight;

    (void)reader;
    return td_piece_make(piece, td_piece_place(piece, weight), td_piece_pitch(piece, weight),
                         scratch, error);
}

td_status td_make_weights(td_weight *weights, const td_recipe *recipes, size_t count,
                          td_dtype dtype, td_readers readers, td_error *error)
{
    return td_for_each_piece(recipes, count, dtype, readers, make_in_place, weights, error);
}
