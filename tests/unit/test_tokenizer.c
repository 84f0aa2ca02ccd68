// The tokenizer, on a vocabulary small enough to merge by eye. tests/e2e/test_text.py compares it
// with `tokenizers`.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "engine/text/bpe/merges.h"
#include "engine/text/tokenizer.h"
#include "proto/core/alloc.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

// JSON is written with single quotes here. "Ġ" spells a space, and "Ã©" the two bytes of "é".
// Merging never reaches "abc", as "b c" comes before "a b".
#define VOCABULARY                                                                                 \
    "{'a': 0, 'b': 1, 'c': 2, 'Ġ': 3, 'Ã': 4, '©': 5, 'Ā': 6, 'bc': 7, 'ab': 8, 'abc': 9, "    \
    "'aa': 10, 'Ġa': 11, '<|endoftext|>': 13}"

static const char description[] =
    "{'pre_tokenizer': {'type': 'ByteLevel'},"
    " 'added_tokens': [{'content': '<|endoftext|>', 'special': true}],"
    " 'model': {'vocab': " VOCABULARY ", 'merges': ['b c', ['a', 'b'], 'ab c', 'a a', 'Ġ a']}}";

static td_tokenizer *tokenizer;
static td_error error;

static json_t *parse(const char *text)
{
    char *copy = td_format("%s", text);

    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\'')) {
        *quote = '"';
    }
    json_t *value = json_loads(copy, 0, NULL);
    ck_assert_msg(value, "bad JSON in the test: %s", copy);
    td_free(copy);
    return value;
}

static void write_json(const char *path, json_t *value)
{
    ck_assert_int_eq(json_dump_file(value, path, 0), 0);
    json_decref(value);
}

static td_status reload(void)
{
    td_tokenizer_free(tokenizer);
    tokenizer = NULL;
    return td_tokenizer_load(&tokenizer, ".", NULL, &error);
}

static td_status load_with(const char *changes)
{
    json_t *base = parse(description);
    json_t *patch = parse(changes);

    json_object_update_recursive(base, patch);
    json_decref(patch);
    write_json("tokenizer.json", base);
    return reload();
}

static void teardown(void)
{
    td_tokenizer_free(tokenizer);
    tokenizer = NULL;
    scratch_leave();
}

// `expected` lists each token as "id:start-end".
static void expect_bytes(td_text text, bool special, const char *expected)
{
    const td_encode_options options = {.special = special, .offsets = true};
    td_encoding encoding;
    char got[256] = "";

    ck_assert_msg(tokenizer, "%s", error.message);
    ck_assert_int_eq(td_tokenizer_encode(&encoding, tokenizer, text, options, &error), TD_OK);
    ck_assert_ptr_nonnull(encoding.offsets);
    for (size_t i = 0; i < encoding.count; i++) {
        snprintf(got + strlen(got), sizeof got - strlen(got), "%s%d:%u-%u", i ? " " : "",
                 encoding.ids[i], encoding.offsets[i].start, encoding.offsets[i].end);
    }
    ck_assert_str_eq(got, expected);
    td_free(encoding.ids);
    td_free(encoding.offsets);
}

static void expect(const char *text, const char *expected)
{
    expect_bytes((td_text){text, strlen(text)}, true, expected);
}

static void expect_text_refused(td_text text, td_encode_options options, td_status status,
                                const char *message)
{
    td_encoding encoding;

    expect_failure(td_tokenizer_encode(&encoding, tokenizer, text, options, &error), &error, status,
                   message);
}

START_TEST(merges_by_rank_then_from_the_left)
{
    load_with("{}");
    for (int round = 0; round < 2; round++) {
        expect("abc", "0:0-1 7:1-3");
        expect("ab", "8:0-2");
        expect("aaaaa", "10:0-2 10:2-4 0:4-5");
        expect("b  a", "1:0-1 3:1-2 11:2-4");
    }
    expect_bytes((td_text){0}, true, "");
    load_with("{'model': {'ignore_merges': true}}");
    expect("abc", "9:0-3");
}

START_TEST(offsets_count_characters)
{
    load_with("{}");
    expect("aéb", "0:0-1 4:1-2 5:1-2 1:2-3");
    expect_bytes((td_text){"a\0b", 3}, true, "0:0-1 6:1-2 1:2-3");
    load_with("{'pre_tokenizer': {'add_prefix_space': true}}");
    expect("é<|endoftext|>a", "3:0-1 4:0-1 5:0-1 13:1-14 11:14-15");
    load_with("{'post_processor': {'type': 'ByteLevel', 'trim_offsets': true}}");
    expect("b  a", "1:0-1 3:2-2 11:3-4");
}

START_TEST(cuts_out_added_tokens)
{
    load_with("{'added_tokens': [{'content': 'cc', 'special': true},"
              " {'content': 'ccb', 'normalized': false},"
              " {'content': '[x]', 'lstrip': true, 'rstrip': true},"
              " {'content': 'ba', 'single_word': true}]}");
    expect("accccb", "0:0-1 14:1-3 15:3-6");
    expect_bytes((td_text){"acc", 3}, false, "0:0-1 2:1-2 2:2-3");
    expect("a \u00A0[x]\t b", "0:0-1 16:1-8 1:8-9");
    expect("ba éba", "17:0-2 3:2-3 4:3-4 5:3-4 1:4-5 0:5-6");
    ck_assert_int_eq(td_tokenizer_size(tokenizer), 18);
    ck_assert_mem_eq(td_tokenizer_piece(tokenizer, 16).data, "[x]", 3);
}

START_TEST(pieces_are_bytes)
{
    load_with("{}");
    ck_assert_uint_eq(td_tokenizer_piece(tokenizer, 11).size, 2);
    ck_assert_mem_eq(td_tokenizer_piece(tokenizer, 11).data, " a", 2);
    ck_assert_mem_eq(td_tokenizer_piece(tokenizer, 4).data, "\xC3", 1);
    ck_assert_int_eq(td_tokenizer_size(tokenizer), 14);
    ck_assert_ptr_null(td_tokenizer_piece(tokenizer, -1).data);
    ck_assert_ptr_null(td_tokenizer_piece(tokenizer, 12).data);
    ck_assert_ptr_null(td_tokenizer_piece(tokenizer, 14).data);
}

START_TEST(refuses_text_that_it_cannot_encode)
{
    const atomic_bool cancelled = true;
    const td_encode_options plain = {0};
    const size_t size = TD_MAX_WORD_BYTES + 1;
    char *word = memset(td_alloc(size, 1), 'a', size);

    load_with("{}");
    expect_text_refused((td_text){"ab\xC3", 3}, plain, TD_INVALID_ARGUMENT, "byte 2 is 0xC3");
    expect_text_refused((td_text){word, size}, plain, TD_TOO_LARGE, "16,777,217 bytes");
    expect_text_refused((td_text){"a", 1}, (td_encode_options){.cancelled = &cancelled},
                        TD_CANCELLED, "cancelled");
    td_free(word);
}

START_TEST(a_byte_without_a_token_is_unknown_or_dropped)
{
    load_with("{}");
    expect("zazzb z", "8:1-5 3:5-7");
    expect("zz", "");
    load_with("{'model': {'unk_token': '<|endoftext|>'}}");
    expect("azz", "0:0-1 13:1-2 13:2-3");
    load_with("{'model': {'unk_token': '<|endoftext|>', 'fuse_unk': true}}");
    expect("azz", "0:0-1 13:1-3");
}

START_TEST(a_long_word_is_cut_where_no_merge_crosses)
{
    const size_t size = TD_MAX_WORD_BYTES + 2;
    char *word = memset(td_alloc(size, 1), 'c', size);
    td_encoding encoding;

    load_with("{}");
    ck_assert_int_eq(td_tokenizer_encode(&encoding, tokenizer, (td_text){word, size},
                                         (td_encode_options){0}, &error),
                     TD_OK);
    ck_assert_uint_eq(encoding.count, size);
    td_free(encoding.ids);
    td_free(word);
}

START_TEST(reads_any_spelling_of_json)
{
    scratch_write(
        "tokenizer.json",
        "\xEF\xBB\xBF{\"note\": [\"\\\"]}\", {\"model\": 1}], \"mod\\u0065l\"\r\n:\t{"
        "\"merges\": [[\"\\n\", \"\\ud83d\\uDE42\"], \"\\/ \\u0000\"], \"vocab\": {\"\\n\":0,"
        " \"🙂\" : 1, \"\\n🙂\": 2, \"/\": 3, \"\\u0000\": 4, \"/\\u0000\": 5}}}");
    reload();
    expect_bytes((td_text){"\n🙂/\0", 7}, true, "2:0-2 5:2-4");
}

static const char *const broken_models[] = {
    "{\"vocab\": {\"a\": 0,}, \"merges\": []}",
    "{\"vocab\": {\"a\" 0}, \"merges\": []}",
    "{\"vocab\": {\"\\ud83d\": 0}, \"merges\": []}",
    "{\"vocab\": {\"\xC3\": 0}, \"merges\": []}",
    "{\"vocab\": {\"\\q\": 0}, \"merges\": []}",
    "{\"vocab\": {\"a\": 0}, \"merges\": [\"a a\"}",
    "{\"vocab\": {\"a\": 0}, \"merges\": [], \"b\": nul}",
};

START_TEST(broken_json_is_refused_with_its_place)
{
    char *text = td_format("{\n\"model\": %s}", broken_models[_i]);

    scratch_write("tokenizer.json", text);
    td_free(text);
    expect_failure(reload(), &error, TD_INVALID_ARGUMENT, "invalid JSON at line 2");
}

#define SPLIT(regex)                                                                               \
    "{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': '" regex     \
    "'}}}"
#define CHARSMAP(base64)                                                                           \
    "{'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': '" base64 "'}}"
#define MODEL(type, options) "{'pre_tokenizer': null, 'model': {'type': '" type "', " options "}}"

static const struct {
    const char *changes;
    td_status status;
    const char *message;
} refused[] = {
    {"{'normalizer': {'type': 'ByteLevel'}}", TD_UNSUPPORTED, "normalizer ByteLevel"},
    {CHARSMAP("not base64"), TD_INVALID_ARGUMENT,
     "Precompiled: its precompiled_charsmap is broken"},
    {CHARSMAP("CAAAAAAAAAA="), TD_INVALID_ARGUMENT, "charsmap is broken"},
    {CHARSMAP("CAAAAAAAAAABAQAA"), TD_INVALID_ARGUMENT, "charsmap is broken"},
    {"{'pre_tokenizer': {'type': 'Punctuation', 'behavior': 'MergedWithNext'}}", TD_UNSUPPORTED,
     "must be Isolated"},
    {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'FixedLength'}]}}",
     TD_UNSUPPORTED, "pre_tokenizer FixedLength"},
    {"{'pre_tokenizer': {'type': 'Sequence',"
     " 'pretokenizers': [{'type': 'ByteLevel'}, {'type': 'Digits'}]}}",
     TD_UNSUPPORTED, "Digits is not supported after ByteLevel"},
    {SPLIT("a\\\\b"), TD_UNSUPPORTED, "Split: its pattern is not supported at '\\b'"},
    {SPLIT("[a&&b]"), TD_UNSUPPORTED, "at '&&b]'"},
    {SPLIT("a{1,3}+"), TD_UNSUPPORTED, "at '{1,3}+'"},
    {SPLIT("(?m:.)"), TD_UNSUPPORTED, "at '(?m:.)'"},
    {SPLIT("\\\\p{Alpha}"), TD_UNSUPPORTED, "its pattern is not supported: unknown property"},
    {"{'pre_tokenizer': {'type': 'Metaspace', 'replacement': 'ab'}}", TD_INVALID_ARGUMENT,
     "replacement is not one character"},
    {"{'post_processor': {'type': 'TemplateProcessing', 'single': [{}, {}]}}", TD_UNSUPPORTED,
     "post_processor TemplateProcessing"},
    {"{'decoder': {'type': 'CTC'}}", TD_UNSUPPORTED, "decoder CTC"},
    {"{'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Fuse'}, {'type': 'ByteFallback'}]}}",
     TD_UNSUPPORTED, "ByteFallback: it is not supported after Fuse"},
    {"{'model': {'type': 'WordLevel'}}", TD_UNSUPPORTED, "model WordLevel"},
    {"{'model': {'type': 'Unigram'}}", TD_UNSUPPORTED,
     "model Unigram is not supported after ByteLevel"},
    {MODEL("Unigram", "'unk_id': 0"), TD_INVALID_ARGUMENT, "not a list of tokens with scores"},
    {MODEL("Unigram", "'vocab': [['a', -1.5e-3]]"), TD_UNSUPPORTED, "without an unk_id"},
    {MODEL("Unigram", "'vocab': [['a', 0]], 'unk_id': 1"), TD_INVALID_ARGUMENT, "unk_id is not in"},
    {MODEL("Unigram", "'vocab': [['a', 0], ['b']]"), TD_INVALID_ARGUMENT,
     "item 2 of the vocabulary"},
    {MODEL("WordPiece", "'unk_token': '?', 'continuing_subword_prefix': ''"), TD_INVALID_ARGUMENT,
     "lacks its unk_token, '?'"},
    {"{'model': {'dropout': 0.1}}", TD_UNSUPPORTED, "dropout"},
    {"{'model': {'end_of_word_suffix': '</w>'}}", TD_UNSUPPORTED, "end_of_word_suffix"},
    {"{'model': null}", TD_INVALID_ARGUMENT, "./tokenizer.json: it has no model"},
    {"{'model': {'vocab': []}}", TD_INVALID_ARGUMENT, "vocabulary is missing"},
    {"{'model': {'vocab': {'x': -1}}}", TD_INVALID_ARGUMENT, "token 'x'"},
    {"{'model': {'vocab': {'x': 4294967296}}}", TD_INVALID_ARGUMENT, "from 0 to 16,777,215"},
    {"{'model': {'vocab': {'x': 1}}}", TD_INVALID_ARGUMENT, "belongs to another token"},
    {"{'model': {'merges': ['a b', 'a b c']}}", TD_INVALID_ARGUMENT, "merge 2 is not two tokens"},
    {"{'model': {'merges': [['a', 1]]}}", TD_INVALID_ARGUMENT, "merge 1 is not two tokens"},
    {"{'model': {'merges': ['c a']}}", TD_INVALID_ARGUMENT, "merge 1, of 'c' and 'a', needs"},
    {"{'added_tokens': 1}", TD_INVALID_ARGUMENT, "added_tokens is not a list"},
    {"{'added_tokens': [{}]}", TD_INVALID_ARGUMENT, "added token 1 has no content"},
};

START_TEST(names_the_part_that_it_refuses)
{
    expect_failure(load_with(refused[_i].changes), &error, refused[_i].status, refused[_i].message);
}

START_TEST(reads_the_older_files)
{
    expect_failure(reload(), &error, TD_NOT_FOUND, "has no tokenizer");
    write_json("vocab.json", parse(VOCABULARY));
    expect_failure(reload(), &error, TD_NOT_FOUND, "merges.txt");

    scratch_write("merges.txt", "");
    expect_failure(reload(), &error, TD_INVALID_ARGUMENT, "merges.txt: the file is empty");

    scratch_write("merges.txt", "\xEF\xBB\xBF#version: 0.2\rb c \na b\r\nĠ a\r\n\r\n");
    reload();
    expect("abc a<|endoftext|>", "0:0-1 7:1-3 11:3-5 13:5-18");

    write_json("added_tokens.json", parse("{'bb': 14}"));
    write_json("special_tokens_map.json",
               parse("{'pad_token': {'content': 'cc', 'lstrip': true}}"));
    reload();
    expect("bb cc", "14:0-2 15:2-5");
    expect_bytes((td_text){"bbcc", 4}, false, "14:0-2 2:2-3 2:3-4");

    write_json("tokenizer_config.json", parse("{'tokenizer_class': 'CLIPTokenizer'}"));
    expect_failure(reload(), &error, TD_UNSUPPORTED, "CLIPTokenizer");
}

// As systemd's MemoryDenyWriteExecute does, refuses to map executable memory.
static bool forbid_executable_memory(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {.len = TD_COUNT(steps), .filter = steps};

    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

// Returns how many tokens a million of the character make.
static void *count_long_run(void *character)
{
    const size_t size = 1000000;
    char *text = memset(td_alloc(size, 1), *(const char *)character, size);
    td_encoding encoding;
    td_error cause;
    size_t *count = TD_NEW(size_t, 1);

    td_tokenizer_encode(&encoding, tokenizer, (td_text){text, size}, (td_encode_options){0},
                        &cause);
    *count = encoding.count;
    td_free(encoding.ids);
    td_free(text);
    return count;
}

// Merging that took quadratic time would pass the test's time limit.
static void expect_long_runs_on_two_threads(void)
{
    pthread_t thread;
    void *letters;

    ck_assert_int_eq(pthread_create(&thread, NULL, count_long_run, "a"), 0);
    size_t *spaces = count_long_run(" ");
    pthread_join(thread, &letters);
    ck_assert_uint_eq(*(size_t *)letters, 500000);
    ck_assert_uint_eq(*spaces, 1000000);
    td_free(letters);
    td_free(spaces);
}

START_TEST(encodes_a_million_letters)
{
    load_with("{}");
    expect_long_runs_on_two_threads();
}

START_TEST(works_without_jit)
{
    if (!forbid_executable_memory()) {
        fputs("skipped works_without_jit: this system has no seccomp\n", stderr);
        return;
    }
    load_with("{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
              " {'type': 'Split', 'behavior': 'Isolated',"
              "  'pattern': {'Regex': ' ?\\\\p{L}+|\\\\s+(?!\\\\S)|\\\\s+'}},"
              " {'type': 'ByteLevel', 'use_regex': false}]}}");
    expect("b  aéb", "1:0-1 3:1-2 11:2-4 4:4-5 5:4-5 1:5-6");
    expect_long_runs_on_two_threads();
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("tokenizer");
    TCase *tests = tcase_create("tokenizer");

    tcase_add_checked_fixture(tests, scratch_enter, teardown);
    tcase_set_timeout(tests, 30);
    tcase_add_test(tests, merges_by_rank_then_from_the_left);
    tcase_add_test(tests, offsets_count_characters);
    tcase_add_test(tests, cuts_out_added_tokens);
    tcase_add_test(tests, pieces_are_bytes);
    tcase_add_test(tests, refuses_text_that_it_cannot_encode);
    tcase_add_test(tests, a_byte_without_a_token_is_unknown_or_dropped);
    tcase_add_test(tests, a_long_word_is_cut_where_no_merge_crosses);
    tcase_add_test(tests, reads_any_spelling_of_json);
    tcase_add_loop_test(tests, broken_json_is_refused_with_its_place, 0, TD_COUNT(broken_models));
    tcase_add_loop_test(tests, names_the_part_that_it_refuses, 0, TD_COUNT(refused));
    tcase_add_test(tests, reads_the_older_files);
    tcase_add_test(tests, encodes_a_million_letters);
    tcase_add_test(tests, works_without_jit);
    suite_add_tcase(suite, tests);
    return suite;
}
