// Cuts weights into pieces, and makes each piece from the file's bytes.
#include "engine/model/recipe.h"

#include "engine/model/checkpoint/elements.h"

#define PIECE_ELEMENTS ((int)(TD_MAX_PIECE_BYTES / sizeof(float)))

// A transposed piece has at least this many stored rows, so that the rows that it writes are long
// enough to copy quickly.
#define MIN_TRANSPOSED_ROWS 128

// ---- Layout ----

td_shape td_part_shape(const td_recipe *recipe, const td_part *part)
{
    return recipe->kind == TD_WEIGHT_VECTOR ? (td_shape){1, {part->outputs}}
           : recipe->transposed             ? (td_shape){2, {recipe->columns, part->outputs}}
                                            : (td_shape){2, {part->outputs, recipe->columns}};
}

int td_part_start(const td_recipe *recipe, int part)
{
    int start = 0;

    for (int i = 0; i < part; i++) {
        start += recipe->arrangement == TD_INTERLEAVED ? 1 : recipe->parts[i].outputs;
    }
    return start;
}

td_weight td_weight_layout(const td_recipe *recipe)
{
    return (td_weight){
        .rows = recipe->kind == TD_WEIGHT_MATRIX ? td_padded(recipe->rows) : recipe->rows,
        .columns = td_padded(recipe->columns),
        .format = recipe->format,
    };
}

td_dtype td_weight_dtype(const td_recipe *recipe, td_dtype dtype)
{
    return recipe->kind == TD_WEIGHT_MATRIX ? dtype : TD_F32;
}

static int rows_of_a_line(td_weight_format format)
{
    return format == TD_PLAIN ? 1 : TD_TILE_FEATURES;
}

static size_t line_bytes(td_weight_format format, td_dtype dtype, int columns)
{
    return format == TD_PLAIN ? columns * td_dtype_size(dtype)
                              : td_tile_bytes(format, td_padded(columns));
}

size_t td_weight_bytes(const td_recipe *recipe, td_dtype dtype)
{
    const td_weight layout = td_weight_layout(recipe);

    return (size_t)(layout.rows / rows_of_a_line(layout.format)) *
           line_bytes(layout.format, td_weight_dtype(recipe, dtype), layout.columns);
}

int td_piece_lines(const td_piece *piece)
{
    return TD_DIVIDE_UP(piece->rows, rows_of_a_line(piece->format));
}

size_t td_piece_line_bytes(const td_piece *piece)
{
    return line_bytes(piece->format, piece->dtype, piece->columns);
}

size_t td_piece_pitch(const td_piece *piece, const td_weight *weight)
{
    return line_bytes(piece->format, piece->dtype, weight->columns);
}

void *td_piece_place(const td_piece *piece, const td_weight *weight)
{
    return (char *)weight->data +
           (size_t)(piece->top / rows_of_a_line(piece->format)) * td_piece_pitch(piece, weight) +
           line_bytes(piece->format, piece->dtype, piece->left);
}

// ---- Making a piece ----

// A rectangle of a stored tensor.
typedef struct {
    const td_stored_tensor *tensor;
    size_t top;
    size_t left;
    size_t rows;
    size_t columns;
    size_t width; // of the tensor
} stored_block;

static size_t stored_row(const td_stored_tensor *tensor, size_t row)
{
    if (tensor->paired_heads == 0) {
        return row;
    }

    const size_t size = (size_t)tensor->header->shape[0] / tensor->paired_heads;
    const size_t in_head = row % size;
    return row - in_head + in_head % (size / 2) * 2 + in_head / (size / 2);
}

// Of the rows that are read, the bytes before an element.
static size_t offset_in(stored_block block, size_t row, size_t column)
{
    return td_stored_bytes(block.tensor, row * block.columns + column);
}

static td_status read_block(char *out, stored_block block, td_error *error)
{
    const bool is_one_run = block.columns == block.width && block.tensor->paired_heads == 0;
    const size_t rows_at_once = is_one_run ? block.rows : 1;

    for (size_t row = 0; row < block.rows; row += rows_at_once) {
        const size_t first = stored_row(block.tensor, block.top + row) * block.width + block.left;

        TD_TRY(td_stored_read(block.tensor, out + offset_in(block, row, 0),
                              td_stored_bytes(block.tensor, first),
                              offset_in(block, rows_at_once, 0), error));
    }
    return TD_OK;
}

// Some rows of a piece that is being made: `first`, and every `step`-th after it.
typedef struct {
    const td_piece *piece;
    char *out;
    size_t pitch;
    size_t first;
    size_t step;
} made_rows;

static char *place_of(made_rows made, size_t row, size_t left)
{
    const td_piece *piece = made.piece;

    return made.out + (made.first + row * made.step) / rows_of_a_line(piece->format) * made.pitch +
           line_bytes(piece->format, piece->dtype, (int)left);
}

static td_quantized_row quantized_place_of(made_rows made, size_t row, size_t left)
{
    return (td_quantized_row){made.piece->format, place_of(made, row, left),
                              (int)((made.first + row * made.step) % TD_TILE_FEATURES)};
}

// `values` has room for its padding.
static void put_values(const td_vector_kernels *vector, made_rows made, size_t row, size_t left,
                       float *values, size_t count)
{
    if (made.piece->format == TD_PLAIN) {
        vector->narrow(place_of(made, row, left), values, made.piece->dtype, count);
        return;
    }
    memset(values + count, 0, (td_padded((int)count) - count) * sizeof(float));
    vector->quantize(quantized_place_of(made, row, left), values, td_padded((int)count));
}

static void convert(made_rows made, const char *in, stored_block block)
{
    const td_vector_kernels *vector = td_best_vector_kernels();
    float line[4 * TD_MAX_LEVELS];

    for (size_t row = 0; row < block.rows; row++) {
        for (size_t left = 0; left < block.columns; left += TD_COUNT(line)) {
            const size_t count = TD_MIN(block.columns - left, TD_COUNT(line));

            td_stored_widen(line, block.tensor, in + offset_in(block, row, left), count);
            for (size_t i = 0; made.piece->recipe->adds_one && i < count; i++) {
                line[i] += 1;
            }
            put_values(vector, made, row, left, line, count);
        }
    }
}

// A square at a time, which stays in the cache.
static void convert_transposed(made_rows made, const char *in, stored_block block)
{
    const td_vector_kernels *vector = td_best_vector_kernels();
    float square[TD_PADDING][TD_PADDING] = {0};
    float line[TD_PADDING];

    for (size_t left = 0; left < block.columns; left += TD_PADDING) {
        for (size_t top = 0; top < block.rows; top += TD_PADDING) {
            const size_t rows = TD_MIN(block.rows - top, TD_PADDING);
            const size_t columns = TD_MIN(block.columns - left, TD_PADDING);

            for (size_t i = 0; i < rows; i++) {
                td_stored_widen(square[i], block.tensor, in + offset_in(block, top + i, left),
                                columns);
            }
            for (size_t j = 0; j < columns; j++) {
                for (size_t i = 0; i < TD_PADDING; i++) {
                    line[i] = square[i][j];
                }
                put_values(vector, made, left + j, top, line, rows);
            }
        }
    }
}

static void repack(made_rows made, const char *in, stored_block block)
{
    const td_vector_kernels *vector = td_best_vector_kernels();
    td_levels levels;

    for (size_t row = 0; row < block.rows; row++) {
        for (size_t left = 0; left < block.columns; left += TD_MAX_LEVELS) {
            const size_t count = TD_MIN(block.columns - left, TD_MAX_LEVELS);

            td_stored_unpack(&levels, block.tensor, in + offset_in(block, row, left), count);
            vector->repack(quantized_place_of(made, row, left), &levels, (int)count);
        }
    }
}

static td_status make_block(made_rows made, stored_block block, char *scratch, td_error *error)
{
    const td_piece *piece = made.piece;
    const td_recipe *recipe = piece->recipe;
    const size_t row_bytes = offset_in(block, 1, 0);
    const bool is_copy = !recipe->transposed && !recipe->adds_one &&
                         block.tensor->header->dtype == piece->dtype && piece->format == TD_PLAIN;

    if (is_copy && made.step * made.pitch == row_bytes) {
        return read_block(place_of(made, 0, 0), block, error);
    }
    TD_TRY(read_block(scratch, block, error));
    if (recipe->keeps_codes) {
        repack(made, scratch, block);
        return TD_OK;
    }
    if (!is_copy) {
        (recipe->transposed ? convert_transposed : convert)(made, scratch, block);
        return TD_OK;
    }
    for (size_t row = 0; row < block.rows; row++) {
        memcpy(place_of(made, row, 0), scratch + row * row_bytes, row_bytes);
    }
    return TD_OK;
}

// Where an output of a weight is stored, and how many follow it there without a gap.
typedef struct {
    const td_part *part;
    int first;
    int count;
} stored_run;

static stored_run find_run(const td_recipe *recipe, int output)
{
    const td_part *part = recipe->parts;

    if (recipe->arrangement == TD_INTERLEAVED) {
        const int first = output / recipe->part_count;

        return (stored_run){part + output % recipe->part_count, first, part->outputs - first};
    }
    if (recipe->arrangement == TD_BY_HEAD) {
        const int size = recipe->head_size;
        const int third = part->outputs / 3;
        const int head = output % third / size;

        return (stored_run){part, (3 * head + output / third) * size + output % size,
                            size - output % size};
    }
    for (; output >= part->outputs; part++) {
        output -= part->outputs;
    }
    return (stored_run){part, output, part->outputs - output};
}

// A vector is made as a matrix of one column. Interleaved parts take one sweep each.
static td_status make_runs(const td_piece *piece, char *out, size_t pitch, char *scratch,
                           td_error *error)
{
    const td_recipe *recipe = piece->recipe;
    const bool is_vector = recipe->kind == TD_WEIGHT_VECTOR;
    const int first = is_vector ? piece->left : piece->top;
    const int count = is_vector ? piece->columns : piece->rows;
    const int step = recipe->arrangement == TD_INTERLEAVED ? recipe->part_count : 1;
    stored_block block = {.columns = 1, .width = 1};

    if (is_vector) {
        pitch = td_dtype_size(piece->dtype);
    } else {
        block = (stored_block){
            .left = piece->left, .columns = piece->columns, .width = recipe->columns};
    }
    for (int sweep = 0; sweep < step; sweep++) {
        for (int done = sweep; done < count; done += (int)block.rows * step) {
            const stored_run run = find_run(recipe, first + done);

            block.tensor = run.part->tensor;
            block.top = run.first;
            block.rows = TD_MIN(run.count, TD_DIVIDE_UP(count - done, step));
            TD_TRY(make_block((made_rows){piece, out, pitch, done, step}, block, scratch, error));
        }
    }
    return TD_OK;
}

td_status td_piece_make(const td_piece *piece, void *out, size_t pitch, void *scratch,
                        td_error *error)
{
    const td_recipe *recipe = piece->recipe;

    if (recipe->values) {
        memcpy(out, recipe->values + piece->left, piece->columns * sizeof(float));
        return TD_OK;
    }
    // Blocks hold some of the padding.
    for (int line = 0; piece->format != TD_PLAIN && line < td_piece_lines(piece); line++) {
        memset((char *)out + line * pitch, 0, td_piece_line_bytes(piece));
    }
    if (!recipe->transposed) {
        return make_runs(piece, out, pitch, scratch, error);
    }

    const stored_block block = {recipe->parts[0].tensor, piece->left, piece->top,
                                piece->columns,          piece->rows, recipe->rows};
    return make_block((made_rows){piece, out, pitch, 0, 1}, block, scratch, error);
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
// weight's row are at multiples of TD_PADDING, and they cut neither a line nor a stored block.
static td_status add_pieces(piece_list *list, td_piece piece, td_error *error)
{
    const td_recipe *recipe = piece.recipe;
    const bool transposed = recipe->transposed;
    const int width = transposed ? recipe->rows : recipe->columns;
    const int line = rows_of_a_line(piece.format);
    const int widest = PIECE_ELEMENTS / (transposed ? MIN_TRANSPOSED_ROWS : line);
    const int share = TD_DIVIDE_UP(width, TD_DIVIDE_UP(width, widest));
    const int across = TD_MIN(TD_ROUND_UP(share, TD_MAX_LEVELS), td_padded(width));
    const int down = PIECE_ELEMENTS / across;
    const int rows = transposed ? across : down - down % line;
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
        const td_piece first = {&recipes[i], i, .dtype = td_weight_dtype(&recipes[i], dtype),
                                .format = recipes[i].format};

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
