// A GGUF file lists its tokens, and only names the way in which text is split.
#include "engine/text/files/gguf_tokenizer.h"

#include <math.h>

#include "proto/core/utf8.h"

#define KEY(name) "tokenizer.ggml." name
#define SPACE_MARK "▁"

// In bytes. Finding a token's merges takes the square of this.
#define LONGEST_SCORED_TOKEN 256

typedef enum {
    ORDINARY = 1,
    UNKNOWN,
    CONTROL,
    USER_DEFINED,
    UNUSED,
    BYTE,
} token_type;

static bool is_word(td_text text, const char *word)
{
    return text.size == strlen(word) && memcmp(text.data, word, text.size) == 0;
}

// ---- Tokens ----

// An unused token gets no text, and so is never sampled.
static td_status read_tokens(td_tokenizer_description *description, json_t *added,
                             const td_gguf *file, td_error *error)
{
    td_gguf_list tokens = td_gguf_texts(file, KEY("tokens"));
    td_gguf_list types = td_gguf_numbers(file, KEY("token_type"));
    td_gguf_list scores = td_gguf_numbers(file, KEY("scores"));

    if ((types.count > 0 && types.count != tokens.count) ||
        (scores.count > 0 && scores.count != tokens.count)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "it has %zu tokens, but %zu types and %zu scores", tokens.count, types.count,
                       scores.count);
    }
    for (int32_t id = 0; tokens.count > 0; id++) {
        const td_text token = td_gguf_next_text(&tokens);
        const double type = types.count > 0 ? td_gguf_next_number(&types) : ORDINARY;
        const double score = scores.count > 0 ? td_gguf_next_number(&scores) : 0;
        const bool is_special = type == CONTROL || type == UNKNOWN;

        if (type == UNUSED || token.size == 0) {
            continue;
        }
        if (td_utf8_valid_prefix(token.data, token.size) < token.size || isnan(score)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "token %d is not valid UTF-8, or its score is NaN", id);
        }
        TD_TRY(td_lists_add_token(&description->lists, token, id, score, error));
        if ((is_special || type == USER_DEFINED) &&
            json_array_append_new(added, json_pack("{s:i, s:s%, s:b, s:b}", "id", id, "content",
                                                   token.data, token.size, "special", is_special,
                                                   "normalized", false)) != 0) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

// The token whose id a key holds, or null.
static json_t *token_at(const td_token_lists *lists, const td_gguf *file, const char *key,
                        int fallback)
{
    const double id = td_gguf_number(file, key, fallback);

    for (const td_listed_token *token = lists->tokens; token < lists->tokens + lists->token_count;
         token++) {
        if (token->id == id) {
            return json_stringn(lists->bytes + token->start, token->size);
        }
    }
    return json_null();
}

// ---- Byte-level BPE ----

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

typedef struct {
    const char *names[8];   // in tokenizer.ggml.pre
    const char *pattern;    // whose matches become words, or NULL
    bool has_gpt2_words;    // after that
    bool takes_whole_words; // that are tokens, whatever the merges. These also add a start token
} splitting;

static const splitting splittings[] = {
    {{"gpt-2", "phi-2", "olmo", "mpt"}, NULL, true, false},
    {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
     "\\p{N}",
     true,
     false},
    {{"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"},
     CONTRACTIONS LEAD "\\p{L}+|\\p{N}|" SIGNS "[\\r\\n]*|" SPACES,
     false,
     false},
    {{"dbrx", "smaug-bpe"},
     CONTRACTIONS LEAD "\\p{L}+|\\p{N}{1,3}|" SIGNS "[\\r\\n]*|" SPACES,
     false,
     false},
    {{"llama-bpe", "llama3", "llama-v3", "falcon3"},
     CONTRACTIONS LEAD "\\p{L}+|\\p{N}{1,3}|" SIGNS "[\\r\\n]*|" SPACES,
     false,
     true},
    {{"tekken", "pixtral"},
     LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SIGNS "[\\r\\n/]*|" SPACES,
     false,
     true},
};

static td_status find_splitting(const splitting **found, const td_gguf *file, td_error *error)
{
    const td_text name = td_gguf_text(file, KEY("pre"));

    if (!name.data) {
        return td_fail(
            error, TD_UNSUPPORTED,
            "it has no " KEY("pre") " to say how text is split. Convert the model again, "
                                    "with a newer llama.cpp");
    }
    for (*found = splittings; *found < splittings + TD_COUNT(splittings); ++*found) {
        for (size_t i = 0; (*found)->names[i]; i++) {
            if (is_word(name, (*found)->names[i])) {
                return TD_OK;
            }
        }
    }
    return td_fail(error, TD_UNSUPPORTED, KEY("pre") " '%.*s' is not supported",
                   (int)TD_MIN(name.size, 60), name.data);
}

static td_status describe_byte_level(td_tokenizer_description *description, bool *adds_start,
                                     const td_gguf *file, td_error *error)
{
    const splitting *way;

    TD_TRY(find_splitting(&way, file, error));
    for (td_gguf_list merges = td_gguf_texts(file, KEY("merges")); merges.count > 0;) {
        TD_TRY(td_lists_add_merge(&description->lists, td_gguf_next_text(&merges), error));
    }

    json_t *bytes = json_pack("{s:s, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                              "use_regex", way->has_gpt2_words);
    json_t *splitter = !way->pattern
                           ? bytes
                           : json_pack("{s:s, s:[{s:s, s:s, s:{s:s}}, o]}", "type", "Sequence",
                                       "pretokenizers", "type", "Split", "behavior", "Isolated",
                                       "pattern", "Regex", way->pattern, bytes);
    description->json = json_pack("{s:o, s:{s:s, s:[], s:b}, s:{s:s}}", "pre_tokenizer", splitter,
                                  "model", "type", "BPE", "merges", "ignore_merges",
                                  way->takes_whole_words, "decoder", "type", "ByteLevel");
    *adds_start = way->takes_whole_words;
    return TD_OK;
}

// ---- SentencePiece's BPE, which joins the neighbours that make the token of the best score ----

// It settles a tie from the left, and so goes on with the longer token that it has begun.
static int by_score(const void *left, const void *right)
{
    const td_listed_token *a = left;
    const td_listed_token *b = right;

    if (a->score != b->score) {
        return a->score > b->score ? -1 : 1;
    }
    return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->id - b->id;
}

static td_status list_merges_of(td_token_lists *lists, td_listed_token token,
                                const td_vocabulary *vocabulary, td_error *error)
{
    const char *text = lists->bytes + token.start;

    if (token.size > LONGEST_SCORED_TOKEN) {
        return td_fail(error, TD_UNSUPPORTED, "token %d has over %d bytes", token.id,
                       LONGEST_SCORED_TOKEN);
    }
    for (uint32_t left = token.size - 1; left > 0; left--) {
        const td_listed_merge merge = {token.start, left, token.size - left};

        if (td_vocabulary_find(vocabulary, (td_text){text, left}) == TD_NO_TOKEN ||
            td_vocabulary_find(vocabulary, (td_text){text + left, merge.right_size}) ==
                TD_NO_TOKEN) {
            continue;
        }
        if (!td_reserve(&lists->merges, &lists->merge_capacity, lists->merge_count + 1,
                        sizeof merge)) {
            return td_fail_memory(error);
        }
        lists->merges[lists->merge_count++] = merge;
    }
    return TD_OK;
}

static td_status list_merges(td_token_lists *lists, const json_t *added, td_error *error)
{
    td_vocabulary vocabulary = {0};
    td_listed_token *ranked = TD_NEW(td_listed_token, lists->token_count);
    size_t count = 0;

    if (!ranked) {
        return td_fail_memory(error);
    }
    // Text must not spell an added token by merges. Both lists are in the order of their ids.
    for (size_t i = 0; i < lists->token_count; i++) {
        const json_t *next = json_object_get(json_array_get(added, i - count), "id");

        if (!next || json_integer_value(next) != lists->tokens[i].id) {
            ranked[count++] = lists->tokens[i];
        }
    }
    qsort(ranked, count, sizeof *ranked, by_score);

    td_status status = td_lists_fill_vocabulary(&vocabulary, lists, error);
    for (size_t i = 0; i < count && status == TD_OK; i++) {
        status = list_merges_of(lists, ranked[i], &vocabulary, error);
    }
    td_vocabulary_free(&vocabulary);
    td_free(ranked);
    return status;
}

static td_status describe_scored(td_tokenizer_description *description, const json_t *added,
                                 const td_gguf *file, td_error *error)
{
    const bool adds_space = td_gguf_number(file, KEY("add_space_prefix"), 1) != 0;

    TD_TRY(list_merges(&description->lists, added, error));

    json_t *marker = json_pack("{s:s, s:s, s:{s:s}}", "type", "Replace", "content", SPACE_MARK,
                               "pattern", "String", " ");
    json_t *normalizer =
        !adds_space ? marker
                    : json_pack("{s:s, s:[{s:s, s:s}, o]}", "type", "Sequence", "normalizers",
                                "type", "Prepend", "prepend", SPACE_MARK, marker);
    json_t *model =
        json_pack("{s:s, s:[], s:b, s:o}", "type", "BPE", "merges", "byte_fallback", true,
                  "unk_token", token_at(&description->lists, file, KEY("unknown_token_id"), 0));
    json_t *decoder = json_pack(
        "{s:s, s:[{s:s, s:{s:s}, s:s}, {s:s}, {s:s}, {s:s, s:s, s:i}]}", "type", "Sequence",
        "decoders", "type", "Replace", "pattern", "String", SPACE_MARK, "content", " ", "type",
        "ByteFallback", "type", "Fuse", "type", "Strip", "content", " ", "start", (int)adds_space);

    description->json =
        json_pack("{s:o, s:o, s:o}", "normalizer", normalizer, "model", model, "decoder", decoder);
    return TD_OK;
}

// ---- Either kind ----

static td_status describe(td_tokenizer_description *description, json_t *added, const td_gguf *file,
                          bool is_scored, td_error *error)
{
    const td_token_lists *lists = &description->lists;
    bool adds_start = true;

    TD_TRY(read_tokens(description, added, file, error));
    TD_TRY(is_scored ? describe_scored(description, added, file, error)
                     : describe_byte_level(description, &adds_start, file, error));
    description->settings.class = td_tokenizer_class_for("TokenizersBackend", NULL);
    description->settings.files.config =
        json_pack("{s:o, s:o, s:b, s:b}", "bos_token",
                  token_at(lists, file, KEY("bos_token_id"), is_scored ? 1 : -1), "eos_token",
                  token_at(lists, file, KEY("eos_token_id"), is_scored ? 2 : -1), "add_bos_token",
                  td_gguf_number(file, KEY("add_bos_token"), adds_start) != 0, "add_eos_token",
                  td_gguf_number(file, KEY("add_eos_token"), 0) != 0);
    if (!description->settings.files.config ||
        json_object_set(description->json, "added_tokens", added) != 0) {
        return td_fail_memory(error);
    }
    return td_settings_apply(&description->settings, description->json, false, error);
}

td_status td_description_from_gguf(td_tokenizer_description *description, const td_gguf *file,
                                   td_error *error)
{
    const td_text model = td_gguf_text(file, KEY("model"));
    const bool is_scored = is_word(model, "llama");

    if (!model.data || td_gguf_texts(file, KEY("tokens")).count == 0) {
        return td_fail(error, TD_NOT_FOUND, "it has no tokenizer");
    }
    if (!is_scored && !is_word(model, "gpt2")) {
        return td_fail(error, TD_UNSUPPORTED,
                       KEY("model") " '%.*s' is not supported; gpt2 and llama are",
                       (int)TD_MIN(model.size, 60), model.data);
    }

    json_t *added = json_array();
    const td_status status = describe(description, added, file, is_scored, error);
    json_decref(added);
    return status;
}
