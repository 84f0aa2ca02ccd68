// The cache is a short list, with the most recently used grammar first. Its key is the whole tree.
#include "engine/text/grammar/grammar.h"

#include "engine/text/grammar/compile.h"
#include "proto/core/alloc.h"
#include "proto/core/buffer.h"

#define CACHED_GRAMMARS 32

// The most that a grammar keeps while nobody uses it: of expressions, and of states and masks.
#define CACHED_EXPRESSION_BYTES (2 << 20)
#define CACHED_AUTOMATON_BYTES (6 << 20)

#define FULL_AUTOMATON_BYTES (24 << 20)

typedef struct {
    td_buffer key;
    td_grammar *grammar;
} cache_entry;

struct td_grammar_cache {
    td_token_table tokens;
    pthread_mutex_t lock;
    cache_entry entries[CACHED_GRAMMARS];
    size_t count;
};

// ---- Automata ----

bool td_automaton_is_full(const td_automaton *automaton)
{
    return automaton->status != TD_OK || td_automaton_bytes(automaton) > FULL_AUTOMATON_BYTES;
}

td_shared_automaton *td_grammar_hold_automaton(td_grammar *grammar)
{
    if (!grammar->current || td_automaton_is_full(&grammar->current->automaton)) {
        td_automaton_release(grammar->current);
        grammar->current = TD_NEW(td_shared_automaton, 1);
        if (!grammar->current) {
            return NULL;
        }
        grammar->current->automaton.all = &grammar->expressions;
        grammar->current->automaton.horizon = grammar->tokens->depth;
        grammar->current->holders = 1;
    }
    grammar->current->holders++;
    return grammar->current;
}

void td_automaton_release(td_shared_automaton *automaton)
{
    if (automaton && --automaton->holders == 0) {
        td_automaton_free(&automaton->automaton);
        td_free(automaton);
    }
}

// ---- Grammars ----

static void let_go(td_grammar *grammar)
{
    if (grammar && --grammar->holders == 0) {
        td_automaton_release(grammar->current);
        td_expressions_free(&grammar->expressions);
        pthread_mutex_destroy(&grammar->lock);
        td_free(grammar);
    }
}

void td_grammar_use_again(td_grammar *grammar)
{
    grammar->holders++;
    grammar->users++;
}

// If the lock is taken, there is a new user, who will come here in turn.
void td_grammar_release(td_grammar *grammar)
{
    if (--grammar->users == 0 && pthread_mutex_trylock(&grammar->lock) == 0) {
        if (grammar->current &&
            td_automaton_bytes(&grammar->current->automaton) > CACHED_AUTOMATON_BYTES) {
            td_automaton_release(grammar->current);
            grammar->current = NULL;
        }
        pthread_mutex_unlock(&grammar->lock);
    }
    let_go(grammar);
}

static td_status compile(td_grammar **compiled, const td_token_table *tokens, const td_rule *rule,
                         td_error *error)
{
    td_grammar *grammar = TD_NEW(td_grammar, 1);

    if (!grammar) {
        return td_fail_memory(error);
    }
    grammar->tokens = tokens;
    grammar->holders = grammar->users = 1;
    pthread_mutex_init(&grammar->lock, NULL);

    const td_status status = td_compile_rule(&grammar->expressions, rule, tokens, error);
    if (status != TD_OK) {
        let_go(grammar);
        return status;
    }
    *compiled = grammar;
    return TD_OK;
}

// ---- The cache ----

static size_t count_bytes(const td_rule *rule)
{
    size_t bytes = rule->text.size;

    for (size_t i = 0; i < rule->count; i++) {
        bytes +=
            rule->kind == TD_RULE_CHOICE ? rule->texts[i].size + 1 : count_bytes(&rule->parts[i]);
    }
    return bytes;
}

static void write_text(td_buffer *key, td_text text)
{
    td_buffer_append(key, &text.size, sizeof text.size);
    td_buffer_append(key, text.data, text.size);
}

static void write_rule(td_buffer *key, const td_rule *rule)
{
    const uint32_t head[] = {rule->kind, (uint32_t)rule->count, rule->min, rule->max};

    td_buffer_append(key, head, sizeof head);
    write_text(key, rule->text);
    for (size_t i = 0; i < rule->count; i++) {
        if (rule->kind == TD_RULE_CHOICE) {
            write_text(key, rule->texts[i]);
        } else {
            write_rule(key, &rule->parts[i]);
        }
    }
}

static void put_first(td_grammar_cache *cache, cache_entry entry, size_t gap)
{
    memmove(cache->entries + 1, cache->entries, gap * sizeof entry);
    cache->entries[0] = entry;
}

// Under the lock. NULL if it is not there.
static td_grammar *use_cached(td_grammar_cache *cache, const td_buffer *key)
{
    for (size_t i = 0; i < cache->count; i++) {
        const cache_entry entry = cache->entries[i];

        if (entry.key.size == key->size && memcmp(entry.key.data, key->data, key->size) == 0) {
            put_first(cache, entry, i);
            td_grammar_use_again(entry.grammar);
            return entry.grammar;
        }
    }
    return NULL;
}

// Takes the key, unless another call has entered the same rule meanwhile. Its grammar then wins.
static td_grammar *enter(td_grammar_cache *cache, td_buffer *key, td_grammar *grammar)
{
    cache_entry spare = {.grammar = grammar};

    pthread_mutex_lock(&cache->lock);
    td_grammar *rival = use_cached(cache, key);
    if (!rival) {
        spare = cache->entries[CACHED_GRAMMARS - 1];
        cache->count = TD_MIN(cache->count + 1, CACHED_GRAMMARS);
        put_first(cache, (cache_entry){*key, grammar}, cache->count - 1);
        grammar->holders++;
        *key = (td_buffer){0};
    }
    pthread_mutex_unlock(&cache->lock);
    td_buffer_free(&spare.key);
    let_go(spare.grammar);
    return rival ? rival : grammar;
}

static td_status use_by_key(td_grammar **grammar, td_grammar_cache *cache, const td_rule *rule,
                            td_buffer *key, td_error *error)
{
    pthread_mutex_lock(&cache->lock);
    *grammar = use_cached(cache, key);
    pthread_mutex_unlock(&cache->lock);
    if (*grammar) {
        return TD_OK;
    }
    TD_TRY(compile(grammar, &cache->tokens, rule, error));
    if (key->size + td_expressions_bytes(&(*grammar)->expressions) <= CACHED_EXPRESSION_BYTES) {
        *grammar = enter(cache, key, *grammar);
    }
    return TD_OK;
}

td_status td_grammar_use(td_grammar **grammar, td_grammar_cache *cache, const td_rule *rule,
                         td_grammar_scope scope, td_error *error)
{
    const size_t bytes = count_bytes(rule);
    td_buffer key = {0};

    if (bytes > TD_MAX_RULE_BYTES) {
        return td_fail(error, TD_TOO_LARGE, "%s: it has %s bytes; the limit is %s",
                       rule->name ? rule->name : "the constraint",
                       td_count_text((int64_t)bytes).text, td_count_text(TD_MAX_RULE_BYTES).text);
    }
    td_buffer_append(&key, &scope.identity, sizeof scope.identity);
    write_text(&key, scope.salt);
    write_rule(&key, rule);

    const td_status status =
        key.failed ? td_fail_memory(error) : use_by_key(grammar, cache, rule, &key, error);
    td_buffer_free(&key);
    return status;
}

td_status td_grammar_cache_new(td_grammar_cache **cache, const td_tokenizer *tokenizer,
                               int32_t count, td_tokens ends, td_error *error)
{
    td_grammar_cache *built = TD_NEW(td_grammar_cache, 1);

    if (!built) {
        return td_fail_memory(error);
    }
    pthread_mutex_init(&built->lock, NULL);

    const td_status status = td_token_table_build(&built->tokens, tokenizer, count, ends, error);
    if (status != TD_OK) {
        td_grammar_cache_free(built);
        return status;
    }
    *cache = built;
    return TD_OK;
}

void td_grammar_cache_free(td_grammar_cache *cache)
{
    if (!cache) {
        return;
    }
    for (size_t i = 0; i < cache->count; i++) {
        td_buffer_free(&cache->entries[i].key);
        let_go(cache->entries[i].grammar);
    }
    td_token_table_free(&cache->tokens);
    pthread_mutex_destroy(&cache->lock);
    td_free(cache);
}
