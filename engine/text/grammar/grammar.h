// Compiled rules, and a model's cache of them. Calls with the same rule share one grammar, and with
// it the states and the masks that any of them has made.
//
// Any thread may use these. A grammar may outlive its cache.
#ifndef TD_GRAMMAR_GRAMMAR_H
#define TD_GRAMMAR_GRAMMAR_H

#include <pthread.h>
#include <stdatomic.h>

#include "engine/text/grammar/automaton.h"
#include "engine/text/grammar/token_table.h"

// Of all the texts of one tree of rules.
#define TD_MAX_RULE_BYTES (1 << 20)

typedef struct td_grammar_cache td_grammar_cache;

typedef struct {
    td_automaton automaton;
    atomic_uint holders;
} td_shared_automaton;

typedef struct {
    const td_token_table *tokens; // the cache's
    td_expressions expressions;
    atomic_uint holders;
    atomic_uint users; // the holders but the cache

    pthread_mutex_t lock;         // guards `current`, and the insides of each of its automata
    td_shared_automaton *current; // may be NULL
} td_grammar;

// For the first `count` ids of the tokenizer, which outlives it.
td_status td_grammar_cache_new(td_grammar_cache **cache, const td_tokenizer *tokenizer,
                               int32_t count, td_tokens ends, td_error *error);
void td_grammar_cache_free(td_grammar_cache *cache);

// Whose grammars a call may share. Their speed would tell others what it had asked for.
typedef struct {
    uint64_t identity;
    td_text salt;
} td_grammar_scope;

// Finds the rule's grammar, or compiles it.
td_status td_grammar_use(td_grammar **grammar, td_grammar_cache *cache, const td_rule *rule,
                         td_grammar_scope scope, td_error *error);
void td_grammar_use_again(td_grammar *grammar);
void td_grammar_release(td_grammar *grammar);

// Under the grammar's lock: whether an automaton has grown so large that its users should move on,
// and the one to move to, or NULL if memory is short.
bool td_automaton_is_full(const td_automaton *automaton);
td_shared_automaton *td_grammar_hold_automaton(td_grammar *grammar);

void td_automaton_release(td_shared_automaton *automaton); // which may be NULL

#endif
