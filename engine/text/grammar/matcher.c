// A mask comes of walking a trie of the tokens beside the automaton. A dead state skips a subtree.
#include "engine/text/grammar/matcher.h"

#include <string.h>

#include "proto/core/alloc.h"

// The work of one turn, in nodes of a trie. A unit of the automaton's work is worth several.
#define TURN_NODES 8192
#define NODES_PER_WORK 8

// A mask that took fewer nodes is made again sooner than it is worth keeping.
#define KEPT_MASK_NODES 2048

// A state that takes more of the automaton's work for one plain character is not told apart.
#define MAX_PLAIN_WORK 16384

static td_automaton *automaton_of(const td_matcher *matcher)
{
    return &matcher->shared->automaton;
}

static size_t mask_bytes(const td_matcher *matcher)
{
    return matcher->grammar->tokens->mask_words * sizeof(uint32_t);
}

// ---- Plain text ----

static td_match_state merge(td_match_state so_far, td_match_state another)
{
    return so_far == TD_UNKNOWN || so_far == another ? another : TD_MIXED;
}

// The one state that every byte of the range leads to, with `rest` continuation bytes after it.
static td_match_state after_range(td_automaton *automaton, td_match_state state, unsigned first,
                                  unsigned last, int rest, uint64_t work_limit)
{
    td_match_state all = TD_UNKNOWN;
    td_match_state previous = TD_UNKNOWN;

    for (unsigned byte = first; byte <= last && all != TD_MIXED; byte++) {
        if (automaton->work > work_limit) {
            return TD_MIXED;
        }

        const td_match_state next = td_after_byte(automaton, state, (uint8_t)byte);
        if (next != previous) {
            all = merge(all, rest == 0 || next == TD_DEAD
                                 ? next
                                 : after_range(automaton, next, 0x80, 0xBF, rest - 1, work_limit));
        }
        previous = next;
    }
    return all;
}

// The one state that every plain character leads to, which may be TD_DEAD; or else TD_MIXED.
static td_match_state after_plain(td_automaton *automaton, td_match_state state)
{
    // A lead byte that limits the second has a row of its own.
    static const struct {
        uint8_t lead, first, last, rest;
    } forms[] = {
        {0, ' ', '!', 0},      {0, '#', '[', 0},      {0, ']', 0x7F, 0},     {0, 0xC2, 0xDF, 1},
        {0xE0, 0xA0, 0xBF, 1}, {0, 0xE1, 0xEC, 2},    {0xED, 0x80, 0x9F, 1}, {0, 0xEE, 0xEF, 2},
        {0, 0xF1, 0xF3, 3},    {0xF0, 0x90, 0xBF, 2}, {0xF4, 0x80, 0x8F, 2},
    };
    const uint64_t work_limit = automaton->work + MAX_PLAIN_WORK;
    td_match_state all = automaton->rows[state].after_plain;

    if (all != TD_UNKNOWN) {
        return all;
    }
    for (size_t i = 0; i < TD_COUNT(forms) && all != TD_MIXED; i++) {
        const td_match_state from =
            forms[i].lead ? td_after_byte(automaton, state, forms[i].lead) : state;

        all = merge(all, after_range(automaton, from, forms[i].first, forms[i].last, forms[i].rest,
                                     work_limit));
    }
    automaton->rows[state].after_plain = all;
    return all;
}

// Starts the mask with the plain tokens, if their length alone decides on them. It chooses no trie
// if the turn ends first, and what it has found by then is kept in the rows.
static void start_mask(td_matcher *matcher, uint64_t work_limit)
{
    td_automaton *automaton = automaton_of(matcher);
    const td_token_table *tokens = matcher->grammar->tokens;
    td_match_state state = after_plain(automaton, matcher->likeness);
    size_t characters = 0;

    while (state != TD_DEAD && state != TD_MIXED && ++characters < TD_MAX_PLAIN_CHARACTERS) {
        if (automaton->work > work_limit) {
            return;
        }
        state = after_plain(automaton, state);
    }
    characters = state == TD_MIXED ? 0 : characters;
    memcpy(matcher->scratch, tokens->plain + characters * tokens->mask_words, mask_bytes(matcher));
    matcher->trie = state == TD_MIXED ? &tokens->all : &tokens->unusual;
    matcher->next_node = matcher->visited = 0;
    matcher->path[0] = matcher->likeness;
}

// ---- The mask ----

static void walk(td_matcher *matcher)
{
    td_automaton *automaton = automaton_of(matcher);
    const td_trie trie = *matcher->trie;
    const td_state_row *rows = automaton->rows;
    uint32_t *scratch = matcher->scratch;
    uint32_t at = matcher->next_node;
    uint64_t spent = 0;

    for (; at < trie.count && spent < TURN_NODES; spent++) {
        const td_trie_node node = trie.nodes[at];
        td_match_state next = rows[matcher->path[node.depth]].next[node.byte];

        if (next == TD_UNKNOWN) {
            const uint64_t before = automaton->work;

            next = td_automaton_learn(automaton, matcher->path[node.depth], node.byte);
            spent += (automaton->work - before) * NODES_PER_WORK;
            rows = automaton->rows;
        }
        if (next == TD_DEAD) {
            at = node.after;
            continue;
        }
        matcher->path[node.depth + 1] = next;
        td_mask_add(scratch, node.token);
        at++;
    }
    matcher->next_node = at;
    matcher->visited += (uint32_t)spent;
}

static void add_special_tokens(td_matcher *matcher)
{
    const td_automaton *automaton = automaton_of(matcher);
    const td_token_table *tokens = matcher->grammar->tokens;

    for (size_t i = 0; i < td_reading_count(automaton, matcher->likeness); i++) {
        const td_expr_node *node = td_reading_at(automaton, matcher->likeness, i);
        const int32_t id =
            (int32_t)node->first == TD_NO_TOKEN ? tokens->no_token : (int32_t)node->first;

        if (node->kind == TD_EXPR_TOKEN) {
            td_mask_add(matcher->scratch, id);
        } else if (node->kind == TD_EXPR_SPECIAL) {
            const bool had_it = td_mask_has(matcher->scratch, id);

            for (size_t word = 0; word < tokens->mask_words; word++) {
                matcher->scratch[word] |= tokens->special[word];
            }
            if (!had_it) {
                td_mask_remove(matcher->scratch, id);
            }
        }
    }
    td_mask_remove(matcher->scratch, tokens->no_token);
}

// Leaves the mask with the state, if there is memory for another.
static void keep_mask(td_matcher *matcher)
{
    td_automaton *automaton = automaton_of(matcher);
    uint32_t *another = td_alloc_raw(mask_bytes(matcher), 1);

    if (another) {
        automaton->rows[matcher->likeness].mask = matcher->scratch;
        automaton->mask_bytes += mask_bytes(matcher);
        matcher->scratch = another;
    }
}

static void take_turn(td_matcher *matcher)
{
    td_automaton *automaton = automaton_of(matcher);

    matcher->mask = automaton->rows[matcher->likeness].mask;
    if (!matcher->mask && !matcher->trie) {
        start_mask(matcher, automaton->work + TURN_NODES / NODES_PER_WORK);
    }
    if (matcher->mask || !matcher->trie) {
        return;
    }
    walk(matcher);
    if (matcher->next_node == matcher->trie->count && automaton->status == TD_OK) {
        add_special_tokens(matcher);
        matcher->mask = matcher->scratch;
        if (matcher->visited >= KEPT_MASK_NODES) {
            keep_mask(matcher);
        }
    }
}

// ---- Under the grammar's lock ----

static void arrive(td_matcher *matcher, td_match_state state)
{
    td_automaton *automaton = automaton_of(matcher);

    if (automaton->status != TD_OK) {
        return;
    }

    const td_match_state likeness = td_state_likeness(automaton, state);
    if (likeness != matcher->likeness) {
        matcher->mask = NULL;
        matcher->trie = NULL;
    }
    matcher->state = state;
    matcher->likeness = likeness;
    matcher->may_end = td_state_is_final(automaton, state);
    matcher->must_end = matcher->may_end && td_reading_count(automaton, state) == 0;
}

// To the grammar's current automaton: at the start, or in the state that it has in another.
static td_status move_on(td_matcher *matcher, td_error *error)
{
    td_shared_automaton *old = matcher->shared;
    td_shared_automaton *current = td_grammar_hold_automaton(matcher->grammar);

    if (!current) {
        return td_fail_memory(error);
    }
    matcher->shared = current;
    matcher->bytes = matcher->own_bytes;
    matcher->likeness = TD_UNKNOWN;
    arrive(matcher, old ? td_automaton_adopt(&current->automaton, &old->automaton, matcher->state)
                        : td_automaton_start(&current->automaton));
    td_automaton_release(old);
    return td_automaton_check(&current->automaton, error);
}

// An automaton is left between masks once it is full, and at once if it failed for another call.
static td_status begin(td_matcher *matcher, td_error *error)
{
    const td_automaton *automaton = automaton_of(matcher);
    const bool is_walking = matcher->trie && !matcher->mask;

    if (automaton->status != TD_OK || (!is_walking && td_automaton_is_full(automaton))) {
        TD_TRY(move_on(matcher, error));
    }
    matcher->bytes -= td_automaton_bytes(automaton_of(matcher));
    return TD_OK;
}

// A matcher accounts for what the automaton has grown by since `begin`.
static td_status end(td_matcher *matcher, td_error *error)
{
    matcher->bytes += td_automaton_bytes(automaton_of(matcher));
    return td_automaton_check(automaton_of(matcher), error);
}

static td_match_state after_token(td_matcher *matcher, int32_t id)
{
    const td_token_table *tokens = matcher->grammar->tokens;
    const td_text piece = td_tokenizer_piece(tokens->tokenizer, id);
    td_match_state state = matcher->state;

    if (td_mask_has(tokens->special, id)) {
        return td_after_special(automaton_of(matcher), state, id);
    }
    for (size_t i = 0; i < piece.size; i++) {
        state = td_after_byte(automaton_of(matcher), state, (uint8_t)piece.data[i]);
    }
    return state;
}

// ---- The interface ----

td_status td_matcher_start(td_matcher *matcher, td_grammar_cache *cache, const td_rule *rule,
                           td_grammar_scope scope, td_error *error)
{
    TD_TRY(td_grammar_use(&matcher->grammar, cache, rule, scope, error));
    matcher->scratch = td_alloc_raw(mask_bytes(matcher), 1);
    if (!matcher->scratch) {
        return td_fail_memory(error);
    }
    matcher->own_bytes = mask_bytes(matcher) + td_expressions_bytes(&matcher->grammar->expressions);
    pthread_mutex_lock(&matcher->grammar->lock);
    const td_status status = move_on(matcher, error);
    pthread_mutex_unlock(&matcher->grammar->lock);
    return status;
}

td_status td_matcher_copy(td_matcher *copy, const td_matcher *original, td_error *error)
{
    *copy = *original;
    copy->bytes = copy->own_bytes = 0;
    copy->trie = NULL;
    copy->shared->holders++;
    td_grammar_use_again(copy->grammar);
    copy->scratch = td_alloc_raw(mask_bytes(copy), 1);
    return copy->scratch ? TD_OK : td_fail_memory(error);
}

void td_matcher_free(td_matcher *matcher)
{
    td_free(matcher->scratch);
    td_automaton_release(matcher->shared);
    if (matcher->grammar) {
        td_grammar_release(matcher->grammar);
    }
}

td_status td_matcher_work(td_matcher *matcher, td_error *error)
{
    pthread_mutex_lock(&matcher->grammar->lock);
    td_status status = begin(matcher, error);
    if (status == TD_OK) {
        take_turn(matcher);
        status = end(matcher, error);
    }
    pthread_mutex_unlock(&matcher->grammar->lock);
    return status;
}

td_status td_matcher_accept(td_matcher *matcher, int32_t id, td_error *error)
{
    pthread_mutex_lock(&matcher->grammar->lock);
    td_status status = begin(matcher, error);
    if (status == TD_OK) {
        arrive(matcher, after_token(matcher, id));
        status = end(matcher, error);
    }
    pthread_mutex_unlock(&matcher->grammar->lock);
    return status;
}
