// A constraint: [seed, a schema | a regular expression | [choice]]. A random reply follows its
// masks. Each must be what a plain walk of every token gives, and a whole reply must be UTF-8, or
// JSON.
#include <stdlib.h>

#include "engine/text/grammar/matcher.h"
#include "proto/core/alloc.h"
#include "proto/core/json.h"
#include "tests/fuzz/files.h"

#define MOST_TOKENS 24
#define MOST_CHOICES 16

// Past this, readings may have been dropped, and two automata need not agree.
#define PLAIN_WORK 200000

static td_tokenizer *tokenizer;

static td_match_state after_text(td_automaton *automaton, td_match_state state, td_text text)
{
    for (size_t i = 0; i < text.size && state != TD_DEAD; i++) {
        state = td_after_byte(automaton, state, (uint8_t)text.data[i]);
    }
    return state;
}

// Returns one of the mask's tokens, or TD_NO_TOKEN.
static int32_t check_mask(const td_matcher *matcher, td_automaton *plain, td_match_state state,
                          fuzz_random *random)
{
    int32_t chosen = TD_NO_TOKEN;
    size_t allowed = 0;

    REQUIRE(matcher->may_end == td_state_is_final(plain, state));
    for (int32_t id = 0; id < td_tokenizer_size(tokenizer); id++) {
        const bool fits = !td_tokenizer_is_special(tokenizer, id) &&
                          after_text(plain, state, td_tokenizer_piece(tokenizer, id)) != TD_DEAD;

        if (plain->work > PLAIN_WORK) {
            return TD_NO_TOKEN;
        }
        REQUIRE(td_mask_has(matcher->mask, id) == fits);
        chosen = fits && fuzz_below(random, ++allowed) == 0 ? id : chosen;
    }
    return chosen;
}

static void check_reply(const td_rule *rule, const td_buffer *reply)
{
    const td_text text = {reply->data, reply->size};
    json_error_t cause;
    json_t *value;

    REQUIRE(fuzz_is_utf8(text));
    if (rule->kind == TD_RULE_SCHEMA) {
        const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;

        REQUIRE(td_json_parse(&value, text, flags, &cause) == TD_OK ||
                json_error_code(&cause) == json_error_null_byte_in_key);
        json_decref(value);
    }
}

static bool make_mask(td_matcher *matcher)
{
    td_error error;

    while (!matcher->mask) {
        if (td_matcher_work(matcher, &error) != TD_OK) {
            return fuzz_accepted(error.status, &error);
        }
    }
    return true;
}

static void follow(td_matcher *matcher, const td_rule *rule, fuzz_random *random)
{
    td_automaton plain = {.all = &matcher->grammar->expressions, .horizon = TD_MAX_TRIE_DEPTH};
    td_match_state state = td_automaton_start(&plain);
    td_buffer reply = {0};
    td_error error;

    for (int i = 0; i < MOST_TOKENS && make_mask(matcher); i++) {
        const int32_t id = check_mask(matcher, &plain, state, random);

        if (matcher->may_end) {
            check_reply(rule, &reply);
        }
        if (id == TD_NO_TOKEN || td_matcher_accept(matcher, id, &error) != TD_OK) {
            break;
        }

        const td_text piece = td_tokenizer_piece(tokenizer, id);
        td_buffer_append(&reply, piece.data, piece.size);
        state = after_text(&plain, state, piece);
    }
    td_buffer_free(&reply);
    td_automaton_free(&plain);
}

static td_rule read_rule(const msgpack_object *value, td_buffer *schema, td_text *choices)
{
    td_rule rule = {TD_RULE_REGEX, "rule", .texts = choices};

    if (value->type == MSGPACK_OBJECT_ARRAY) {
        rule.kind = TD_RULE_CHOICE;
        while (rule.count < MOST_CHOICES &&
               td_value_text(&choices[rule.count], fuzz_item(value, rule.count))) {
            rule.count++;
        }
    } else if (!td_value_text(&rule.text, value)) {
        fuzz_append_json(schema, value);
        rule.kind = TD_RULE_SCHEMA;
        rule.text = (td_text){schema->data, schema->size};
    }
    return rule;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static td_grammar_cache *cache;
    td_text choices[MOST_CHOICES];
    td_buffer schema = {0};
    td_matcher matcher = {0};
    td_error error;
    fuzz_tree tree;
    int64_t seed = 0;

    if (!cache) {
        char *folder = td_format("%s/tiny", getenv("FUZZ_MODELS"));

        REQUIRE(td_tokenizer_load(&tokenizer, folder, NULL, &error) == TD_OK);
        td_free(folder);
        REQUIRE(td_grammar_cache_new(&cache, tokenizer, td_tokenizer_size(tokenizer),
                                     (td_tokens){0}, &error) == TD_OK);
    }
    fuzz_tree_read(&tree, data, size);

    const msgpack_object *input = fuzz_item(&tree.root, 0);
    if (fuzz_item(input, 1) && td_value_int(&seed, fuzz_item(input, 0))) {
        td_rule rule = read_rule(fuzz_item(input, 1), &schema, choices);
        char *copy = fuzz_copy(rule.text.data, rule.text.size);

        rule.text.data = copy;
        if (fuzz_accepted(td_matcher_start(&matcher, cache, &rule, (td_grammar_scope){0}, &error),
                          &error)) {
            follow(&matcher, &rule, &(fuzz_random){(uint64_t)seed});
        }
        td_free(copy);
    }
    td_matcher_free(&matcher);
    td_buffer_free(&schema);
    fuzz_tree_free(&tree);
    return 0;
}
