// A tokenizer's files, and text for it: [{name: content}, [text], [stop string]]. Tokens must have
// offsets inside their text, and stream as whole characters up to the first stop string.
#include "engine/text/tokenizer.h"
#include "engine/text/stream.h"
#include "proto/core/alloc.h"
#include "tests/fuzz/files.h"

// An id in the millions is legal, and takes a table so large that it would slow the search.
static bool has_huge_id(const msgpack_object *value)
{
    const bool is_map = value->type == MSGPACK_OBJECT_MAP;
    int64_t id;

    for (size_t i = 0; is_map && i < value->via.map.size; i++) {
        if (has_huge_id(&value->via.map.ptr[i].val)) {
            return true;
        }
    }
    return td_value_int(&id, value) && id > 70000 && id <= TD_MAX_TOKEN_ID;
}

static void check_offsets(const td_encoding *encoding, td_text text)
{
    uint32_t characters = 0;

    for (size_t i = 0; i < text.size; i++) {
        characters += !td_is_continuation(text.data[i]);
    }
    for (size_t i = 0; i < encoding->count; i++) {
        REQUIRE(encoding->offsets[i].start <= encoding->offsets[i].end);
        REQUIRE(encoding->offsets[i].end <= characters);
    }
}

// The stream has exactly the room that it asks for. The caller frees its text.
static bool stream_tokens(td_text_stream *stream, const td_encoding *encoding, bool backwards)
{
    bool stopped = false;
    size_t room = 0;

    for (size_t i = 0; i < encoding->count; i++) {
        room += td_stream_room(stream->decoding, encoding->ids[i]);
    }
    stream->text = td_alloc(room, 1);
    for (size_t i = 0; i < encoding->count && !stopped; i++) {
        const size_t sent = stream->released;
        const int32_t id = encoding->ids[backwards ? encoding->count - 1 - i : i];

        stopped = td_stream_add(stream, id);
        REQUIRE(sent <= stream->released && stream->released <= stream->size);
        REQUIRE(fuzz_is_utf8((td_text){stream->text + sent, stream->released - sent}));
    }
    stopped = stopped || td_stream_end(stream);

    REQUIRE(fuzz_is_utf8((td_text){stream->text, stream->released}));
    for (size_t i = 0; i < stream->stops.count; i++) {
        const td_text stop = stream->stops.items[i];
        REQUIRE(!memmem(stream->text, stream->released, stop.data, stop.size));
    }
    return stopped;
}

// Stop strings only shorten the text.
static void check_decoding(const td_tokenizer *tokenizer, const td_encoding *encoding,
                           td_texts stops)
{
    const td_decoding *decoding = td_tokenizer_decoding(tokenizer);
    td_text_stream whole = {.decoding = decoding, .is_whole_text = true};
    td_text_stream stream = {.decoding = decoding, .stops = stops, .is_whole_text = true};
    td_text_stream broken = {.decoding = decoding, .stops = stops};
    const bool stopped = stream_tokens(&stream, encoding, false);

    REQUIRE(!stream_tokens(&whole, encoding, false));
    REQUIRE(stopped ? stream.released < whole.released : stream.released == whole.released);
    REQUIRE(memcmp(stream.text, whole.text, stream.released) == 0);
    stream_tokens(&broken, encoding, true);
    td_free(whole.text);
    td_free(stream.text);
    td_free(broken.text);
}

// A text, and a pair of it with a part of itself, must fit any limit that holds the template.
static void check_inputs(const td_tokenizer *tokenizer, td_tokens text)
{
    const td_tokens part = {text.ids, text.count / 3};
    const size_t most = TD_MIN(td_tokenizer_max_length(tokenizer), text.count);
    td_model_input input;
    td_error error;

    for (int is_pair = 0; is_pair < 2; is_pair++) {
        if (td_tokenizer_input(&input, tokenizer, text, is_pair ? &part : NULL, most, &error) ==
            TD_OK) {
            int32_t *ids = td_alloc(input.count, sizeof *ids);

            td_model_input_write(ids, &input);
            td_free(ids);
            REQUIRE(input.second_type_start <= input.count && input.count <= most);
            REQUIRE(input.cut_count == 0 || input.count == most);
        }
    }
}

static void check_text(const td_tokenizer *tokenizer, td_text text, td_texts stops, bool special)
{
    td_encode_options options = {
        .special = special, .prefix = true, .suffix = true, .offsets = true};
    td_encoding first;
    td_encoding again;
    td_error error;

    if (!fuzz_accepted(td_tokenizer_encode(&first, tokenizer, text, options, &error), &error)) {
        REQUIRE(!fuzz_is_utf8(text) || error.status == TD_TOO_LARGE);
        return;
    }
    REQUIRE(fuzz_is_utf8(text));
    check_offsets(&first, text);
    check_decoding(tokenizer, &first, stops);
    check_inputs(tokenizer, (td_tokens){first.ids, first.count});

    // The second time takes the short cut for words that were seen before.
    options.offsets = false;
    REQUIRE(td_tokenizer_encode(&again, tokenizer, text, options, &error) == TD_OK);
    REQUIRE(again.count == first.count);
    for (size_t i = 0; i < first.count; i++) {
        REQUIRE(again.ids[i] == first.ids[i] && first.ids[i] >= 0);
    }
    td_free(first.ids);
    td_free(first.offsets);
    td_free(again.ids);
}

static void check_texts(const td_tokenizer *tokenizer, const msgpack_object *input)
{
    td_text stops[4];
    size_t count = 0;
    td_text text;

    while (count < TD_COUNT(stops) && td_value_text(&text, fuzz_item(fuzz_item(input, 2), count)) &&
           text.size > 0 && fuzz_is_utf8(text)) {
        stops[count++] = text;
    }
    for (size_t i = 0; td_value_text(&text, fuzz_item(fuzz_item(input, 1), i)); i++) {
        char *copy = fuzz_copy(text.data, text.size);
        check_text(tokenizer, (td_text){copy, text.size}, (td_texts){stops, count}, i % 3 < 2);
        td_free(copy);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    td_tokenizer *tokenizer;
    td_error error;
    fuzz_tree tree;

    fuzz_tree_read(&tree, data, size);
    const msgpack_object *input = fuzz_item(&tree.root, 0);
    const msgpack_object *files = fuzz_item(input, 0);
    if (files && !has_huge_id(files)) {
        fuzz_write_folder(files);
        if (fuzz_accepted(td_tokenizer_load(&tokenizer, fuzz_folder(), NULL, &error), &error)) {
            check_texts(tokenizer, input);
            td_tokenizer_free(tokenizer);
        }
    }
    fuzz_tree_free(&tree);
    return 0;
}
