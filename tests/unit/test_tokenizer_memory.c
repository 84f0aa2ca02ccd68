// td_tokenizer_memory_bound, against the peak that encoding reaches on the texts that grow most.
#include <sys/resource.h>

#include "engine/text/tokenizer.h"
#include "proto/core/alloc.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#define REPEATS 200000
#define ROUNDING (1 << 20) // for the code that is paged in, and the allocator's own

#define MARKED                                                                                     \
    "\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": ["                                  \
    "{\"type\": \"Prepend\", \"prepend\": \"▁\"},"                                               \
    "{\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": \"▁\"}]}"
#define WORDPIECE                                                                                  \
    "{\"unk_token\": \"ᄒ\", \"continuing_subword_prefix\": \"\", \"max_input_chars_per_word\": " \
    "9999999, \"vocab\": {\"ᄒ\": 0, \"ᅡ\": 1, \"ᆫ\": 2}}"
#define UNIGRAM "{\"unk_id\": 0, \"vocab\": [[\"?\", 0], [\"▁\", -1]]}"

static const struct {
    const char *stages;
    const char *unit;  // of the text
    const char *model; // or NULL for BPE
} cases[] = {
    {"\"pre_tokenizer\": {\"type\": \"ByteLevel\"}", "a", NULL},
    {"\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": true}", "a!", NULL},
    {"\"pre_tokenizer\": {\"type\": \"Metaspace\", \"replacement\": \"▁\", \"split\": false}", " ",
     NULL},
    {"\"normalizer\": {\"type\": \"NFC\"}", "\xF0\x9D\x85\xA0", NULL},
    {"\"normalizer\": {\"type\": \"NFKD\"}", "\xEF\xB7\xBA", NULL},
    {MARKED, " ", NULL},
    {MARKED, " !", NULL},
    {"\"normalizer\": {\"type\": \"BertNormalizer\"}", "한", WORDPIECE},
    {MARKED, " ", UNIGRAM},
};

static uint64_t peak(void)
{
    struct rusage usage;

    ck_assert_int_eq(getrusage(RUSAGE_SELF, &usage), 0);
    return (uint64_t)usage.ru_maxrss << 10;
}

// Every byte is a token of its own, but for the a's, which are one long word.
static void write_bpe(FILE *file, bool is_byte_level)
{
    fprintf(file,
            "{\"merges\": [\"a a\"], \"unk_token\": \"?\", \"byte_fallback\": %s, \"vocab\": {",
            is_byte_level ? "false" : "true");
    for (int byte = 0; byte < 256; byte++) {
        fprintf(file, "\"<0x%02X>\": %d, ", byte, byte);
    }
    fputs("\"a\": 256, \"aa\": 257, \"?\": 258}}", file);
}

static td_tokenizer *load(const char *stages, const char *model)
{
    FILE *file = fopen("tokenizer.json", "w");
    td_tokenizer *tokenizer;
    td_error error;

    ck_assert_ptr_nonnull(file);
    fprintf(file,
            "{%s, \"added_tokens\": [{\"content\": \"!\", \"normalized\": false}], \"model\": ",
            stages);
    if (model) {
        fputs(model, file);
    } else {
        write_bpe(file, strstr(stages, "ByteLevel"));
    }
    fputs("}", file);
    fclose(file);
    ck_assert_msg(td_tokenizer_load(&tokenizer, ".", NULL, &error) == TD_OK, "%s", error.message);
    return tokenizer;
}

// Each test is a process of its own, and so has its own peak.
START_TEST(the_bound_holds)
{
    td_tokenizer *tokenizer = load(cases[_i].stages, cases[_i].model);
    const size_t unit_size = strlen(cases[_i].unit);
    const size_t size = REPEATS * unit_size;
    char *text = td_alloc(size, 1);
    td_encoding encoding;
    td_error error;

    for (size_t at = 0; at < size; at += unit_size) {
        memcpy(text + at, cases[_i].unit, unit_size);
    }
    const uint64_t before = peak();
    const td_status status = td_tokenizer_encode(&encoding, tokenizer, (td_text){text, size},
                                                 (td_encode_options){.offsets = true}, &error);
    ck_assert_msg(status == TD_OK, "%s", error.message);
    ck_assert_uint_ge(encoding.count, REPEATS / 2);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    (void)before;
    fputs("skipped the peak of the_bound_holds: a sanitizer adds to every allocation\n", stderr);
#else
    ck_assert_uint_le(peak() - before, td_tokenizer_memory_bound(tokenizer, size, true) + ROUNDING);
#endif
    td_free(encoding.ids);
    td_free(encoding.offsets);
    td_free(text);
    td_tokenizer_free(tokenizer);
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("tokenizer memory");
    TCase *tests = tcase_create("tokenizer memory");

    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, the_bound_holds, 0, TD_COUNT(cases));
    suite_add_tcase(suite, tests);
    return suite;
}
