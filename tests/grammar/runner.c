// Shows tests the masks of a rule, with no model: grammar_runner TOKENIZER_FOLDER END_ID
//
// It reads a line {"rule": ..., "replies": [[id]]}, and writes a line. That is the message of a
// refusal, or a list with a verdict on each reply: "whole", "unfinished", or the index of the first
// token that is masked out. A rule is {"kind": ..., "text", "parts", "min", "max"}.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/grammar/matcher.h"
#include "proto/core/alloc.h"

static void require(bool condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "grammar_runner: %s\n", problem);
        exit(1);
    }
}

static td_rule_kind kind_named(const char *name)
{
    static const char *const names[] = {
        [TD_RULE_LITERAL] = "literal", [TD_RULE_MARKER] = "marker",     [TD_RULE_FREE] = "free",
        [TD_RULE_SPACE] = "space",     [TD_RULE_SEQUENCE] = "sequence", [TD_RULE_ANY_OF] = "any_of",
        [TD_RULE_REPEAT] = "repeat",   [TD_RULE_REGEX] = "regex",       [TD_RULE_SCHEMA] = "schema",
    };
    size_t kind = 0;

    while (kind < TD_COUNT(names) && !(name && names[kind] && strcmp(names[kind], name) == 0)) {
        kind++;
    }
    require(kind < TD_COUNT(names), "a rule has no known kind");
    return (td_rule_kind)kind;
}

static td_rule read_rule(const json_t *given)
{
    const json_t *text = json_object_get(given, "text");
    const json_t *list = json_object_get(given, "parts");
    td_rule *parts = TD_NEW(td_rule, json_array_size(list));

    require(parts, "out of memory");
    for (size_t i = 0; i < json_array_size(list); i++) {
        parts[i] = read_rule(json_array_get(list, i));
    }
    return (td_rule){
        .kind = kind_named(json_string_value(json_object_get(given, "kind"))),
        .text = {json_string_value(text), json_string_length(text)},
        .parts = parts,
        .count = json_array_size(list),
        .min = (uint32_t)json_integer_value(json_object_get(given, "min")),
        .max = (uint32_t)json_integer_value(json_object_get(given, "max")),
    };
}

static void free_rule(const td_rule *rule)
{
    for (size_t i = 0; i < rule->count; i++) {
        free_rule(&rule->parts[i]);
    }
    td_free((td_rule *)rule->parts);
}

static td_status follow(json_t *verdicts, td_matcher *matcher, const json_t *reply, td_error *error)
{
    for (size_t i = 0; i < json_array_size(reply); i++) {
        const int32_t id = (int32_t)json_integer_value(json_array_get(reply, i));

        while (!matcher->mask) {
            TD_TRY(td_matcher_work(matcher, error));
        }
        if (!td_mask_has(matcher->mask, id)) {
            json_array_append_new(verdicts, json_integer((json_int_t)i));
            return TD_OK;
        }
        TD_TRY(td_matcher_accept(matcher, id, error));
    }
    json_array_append_new(verdicts, json_string(matcher->may_end ? "whole" : "unfinished"));
    return TD_OK;
}

static json_t *answer(td_grammar_cache *cache, const json_t *question)
{
    const td_rule rule = read_rule(json_object_get(question, "rule"));
    const json_t *replies = json_object_get(question, "replies");
    json_t *verdicts = json_array();
    td_error error;

    for (size_t i = 0; json_is_array(verdicts) && i < json_array_size(replies); i++) {
        td_matcher matcher = {0};

        if (td_matcher_start(&matcher, cache, &rule, (td_grammar_scope){0}, &error) != TD_OK ||
            follow(verdicts, &matcher, json_array_get(replies, i), &error) != TD_OK) {
            json_decref(verdicts);
            verdicts = json_string(error.message);
        }
        td_matcher_free(&matcher);
    }
    free_rule(&rule);
    return verdicts;
}

int main(int argc, char **argv)
{
    td_tokenizer *tokenizer;
    td_grammar_cache *cache;
    td_error error;
    char *line = NULL;
    size_t capacity = 0;

    require(argc == 3, "it takes a tokenizer's folder and the id of its end token");

    const int32_t end = (int32_t)strtol(argv[2], NULL, 10);
    require(td_tokenizer_load(&tokenizer, argv[1], NULL, &error) == TD_OK &&
                td_grammar_cache_new(&cache, tokenizer, td_tokenizer_size(tokenizer),
                                     (td_tokens){&end, 1}, &error) == TD_OK,
            error.message);
    while (getline(&line, &capacity, stdin) > 0) {
        json_t *question = json_loads(line, JSON_ALLOW_NUL, NULL);

        require(question, "a line is not JSON");

        json_t *verdicts = answer(cache, question);
        json_dumpf(verdicts, stdout, JSON_ENCODE_ANY);
        putchar('\n');
        fflush(stdout);
        json_decref(verdicts);
        json_decref(question);
    }
    free(line);
    td_grammar_cache_free(cache);
    td_tokenizer_free(tokenizer);
    return 0;
}
