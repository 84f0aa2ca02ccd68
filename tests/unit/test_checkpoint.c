// Opening checkpoint folders: where they are found, and what a broken one is told.
#include "engine/model/checkpoint/checkpoint.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#define INDEX "m/model.safetensors.index.json"
#define CACHED "hub/models--owner--name"

// Writes one-byte tensors. Each is named by a letter of `names`, and holds that letter.
static void write_weights(const char *path, const char *names)
{
    json_t *header = json_object();

    for (int i = 0; names[i]; i++) {
        json_object_set_new(
            header, (char[]){names[i], '\0'},
            json_pack("{s:s, s:[], s:[i, i]}", "dtype", "U8", "shape", "data_offsets", i, i + 1));
    }
    char *text = json_dumps(header, 0);
    const uint64_t size = strlen(text);
    FILE *file = scratch_create(path);

    fwrite(&size, sizeof size, 1, file);
    fprintf(file, "%s%s", text, names);
    ck_assert_int_eq(fclose(file), 0);
    free(text);
    json_decref(header);
}

static void setup(void)
{
    scratch_enter();
    setenv("HF_HUB_CACHE", "hub", 1);
    scratch_write("m/config.json", "{\"n_layer\": 2}");
}

static void expect_tensors(const char *source, const char *folder, const char *names)
{
    td_checkpoint *checkpoint;
    td_error error;

    ck_assert_msg(td_checkpoint_open(&checkpoint, source, &error) == TD_OK, "%s", error.message);
    ck_assert_str_eq(td_checkpoint_folder(checkpoint), folder);
    ck_assert_int_eq(
        json_integer_value(json_object_get(td_checkpoint_config(checkpoint), "n_layer")), 2);

    const td_shards *shards = td_checkpoint_shards(checkpoint);
    for (size_t i = 0; names[i]; i++) {
        const td_stored_tensor *tensor = td_shards_find(shards, (char[]){names[i], '\0'});
        char content;

        ck_assert_ptr_eq(tensor, &shards->tensors[i]);
        ck_assert_int_eq(td_stored_read(tensor, &content, 0, 1, &error), TD_OK);
        ck_assert_int_eq(content, names[i]);
    }
    ck_assert_uint_eq(shards->tensor_count, strlen(names));
    ck_assert_ptr_null(td_shards_find(shards, "z"));
    td_checkpoint_close(checkpoint);
}

static void expect_refusal(const char *source, td_status status, const char *message)
{
    td_checkpoint *checkpoint;
    td_error error;

    expect_failure(td_checkpoint_open(&checkpoint, source, &error), &error, status, message);
}

START_TEST(opens_a_folder)
{
    write_weights("m/model.safetensors", "abc");
    expect_tensors("m", "m", "abc");
    expect_tensors("./m//", "./m", "abc");
}

START_TEST(the_generation_config_is_optional)
{
    td_checkpoint *checkpoint;
    td_error error;

    write_weights("m/model.safetensors", "a");
    ck_assert_int_eq(td_checkpoint_open(&checkpoint, "m", &error), TD_OK);
    ck_assert_ptr_null(td_checkpoint_generation_config(checkpoint));
    td_checkpoint_close(checkpoint);

    scratch_write("m/generation_config.json", "{\"eos_token_id\": 7}");
    ck_assert_int_eq(td_checkpoint_open(&checkpoint, "m", &error), TD_OK);
    ck_assert_uint_eq(json_object_size(td_checkpoint_generation_config(checkpoint)), 1);
    td_checkpoint_close(checkpoint);

    scratch_write("m/generation_config.json", "{,}");
    expect_refusal("m", TD_INVALID_ARGUMENT, "m/generation_config.json: invalid JSON");
}

START_TEST(reads_a_config_saved_on_windows)
{
    scratch_write("m/config.json", "\xEF\xBB\xBF{\r\n  \"n_layer\": 2\r\n}\r\n");
    write_weights("m/model.safetensors", "a");
    expect_tensors("m", "m", "a");
}

static const struct {
    const char *file;
    const char *content;
    const char *message;
} broken_files[] = {
    {"m/config.json", "", "m/config.json: the file is empty"},
    {"m/config.json", "{\n\"a\": 1,\n}", "m/config.json: invalid JSON at line 3"},
    {"m/config.json", "{\"a\": 1", "m/config.json: the file is cut short"},
    {"m/config.json", "[]", "does not hold a JSON object"},
    {"m/config.json", "\xFF\xFE{", "UTF-16"},
    {"m/model.safetensors", "", "m/model.safetensors: the file is cut short"},
    {"m/model.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
     "m/model.safetensors is a Git LFS pointer"},
    {"m/model.safetensors/inside", "", "m/model.safetensors is not a regular file"},
    {INDEX, "{}", "has no weight_map"},
    {INDEX, "{\"weight_map\": {\"a\": 1}}", "no file name for tensor 'a'"},
    {INDEX, "{\"weight_map\": {\"a\": \"../outside\"}}", "'../outside', which is not inside"},
    {INDEX, "{\"weight_map\": {\"a\": \"part/../../outside\"}}", "not inside its folder"},
    {INDEX, "{\"weight_map\": {\"a\": \"/outside\"}}", "not inside its folder"},
};

START_TEST(names_a_broken_file_and_the_cause)
{
    write_weights("outside", "a");
    scratch_write(broken_files[_i].file, broken_files[_i].content);
    expect_refusal("m", TD_INVALID_ARGUMENT, broken_files[_i].message);
}

START_TEST(names_what_is_missing)
{
    expect_refusal("./absent", TD_NOT_FOUND, "there is no folder './absent'");
    expect_refusal("m/config.json", TD_INVALID_ARGUMENT, "not a GGUF file. Give the folder");
    expect_refusal(".", TD_NOT_FOUND, "./config.json is missing");
    expect_refusal("m", TD_NOT_FOUND, "m has no weights");

    scratch_write("m/pytorch_model.bin", "a pickle");
    expect_refusal("m", TD_UNSUPPORTED, "weights_only=True");

    ck_assert_int_eq(symlink("../blobs/1", "m/model.safetensors"), 0);
    expect_refusal("m", TD_INVALID_ARGUMENT, "is a link to ../blobs/1, which is missing");
}

START_TEST(does_not_wait_on_a_pipe)
{
    ck_assert_int_eq(mkfifo("m/model.safetensors", 0600), 0);
    expect_refusal("m", TD_INVALID_ARGUMENT, "not a regular file");
}

START_TEST(joins_and_checks_shards)
{
    scratch_write(INDEX,
                  "{\"weight_map\": {\"a\": \"one\", \"c\": \"sub/..two\", \"b\": \"one\"}}");
    write_weights("m/one", "ab");
    expect_refusal("m", TD_NOT_FOUND, "m/sub/..two is missing");

    write_weights("m/sub/..two", "bc");
    expect_tensors("m", "m", "abc");

    write_weights("m/one", "abc");
    write_weights("m/sub/..two", "d");
    expect_refusal("m", TD_INVALID_ARGUMENT, "m/sub/..two lacks tensor 'c'");

    write_weights("m/one", "abd");
    expect_refusal("m", TD_INVALID_ARGUMENT, "'d' is in both m/one and m/sub/..two");

    write_weights("m/one", "ab");
    write_weights("m/sub/..two", "cd");
    expect_tensors("m", "m", "abcd");
}

START_TEST(finds_a_hub_id_in_the_cache)
{
    expect_refusal("owner/name", TD_NOT_FOUND, "`tensorctl pull owner/name`");

    scratch_write(CACHED "/refs/main", "../..");
    expect_refusal("owner/name", TD_INVALID_ARGUMENT, "does not hold a commit id");

    scratch_write(CACHED "/refs/main", "0a1b\n");
    scratch_write(CACHED "/snapshots/0a1b/config.json", "{\"n_layer\": 2}");
    expect_refusal("owner/name", TD_NOT_FOUND, "finish the download, run `tensorctl pull owner/");

    write_weights(CACHED "/blobs/9", "ab");
    ck_assert_int_eq(symlink("../../blobs/9", CACHED "/snapshots/0a1b/model.safetensors"), 0);
    expect_tensors("owner/name", CACHED "/snapshots/0a1b", "ab");
    expect_tensors(CACHED, CACHED "/snapshots/0a1b", "ab");

    // A folder of the same name comes first.
    scratch_write("owner/name/config.json", "{\"n_layer\": 2}");
    write_weights("owner/name/model.safetensors", "c");
    expect_tensors("owner/name", "owner/name", "c");
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("checkpoint");
    TCase *tests = tcase_create("open");

    tcase_add_checked_fixture(tests, setup, scratch_leave);
    tcase_add_test(tests, opens_a_folder);
    tcase_add_test(tests, the_generation_config_is_optional);
    tcase_add_test(tests, reads_a_config_saved_on_windows);
    tcase_add_loop_test(tests, names_a_broken_file_and_the_cause, 0, TD_COUNT(broken_files));
    tcase_add_test(tests, names_what_is_missing);
    tcase_add_test(tests, does_not_wait_on_a_pipe);
    tcase_add_test(tests, joins_and_checks_shards);
    tcase_add_test(tests, finds_a_hub_id_in_the_cache);
    suite_add_tcase(suite, tests);
    return suite;
}
