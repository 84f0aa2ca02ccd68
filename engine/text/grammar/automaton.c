// Stacks and states are interned, so a text that comes back to the same place has the same state.
#include "engine/text/grammar/automaton.h"

#include <string.h>

#include "proto/core/alloc.h"

// The stacks that are looked at for one state.
#define MAX_VISITS (8 * TD_MAX_READINGS)

#define MAX_BYTES ((size_t)96 << 20)

// Below the last frame of a stack, where the match is whole.
#define BOTTOM TD_NO_ID

// The top of a stack.
typedef struct {
    td_expr expr;
    uint32_t count;  // of a repeat's turns so far. For a length, 1 once its body has begun
    uint32_t length; // the characters so far, within a length. It is 0 in all lower frames
    uint32_t below;
} frame;

struct td_stack_facts {
    uint32_t round; // in which it was last looked at
    td_expr limit;  // the length that it is within, or TD_NEVER
    td_counts rest; // the characters until that ends
    uint32_t likeness;
};

// Whether it is final, and then its readings.
typedef struct {
    uint32_t is_final;
    uint32_t stacks[TD_MAX_READINGS];
} state_list;

size_t td_automaton_bytes(const td_automaton *automaton)
{
    return td_interner_bytes(&automaton->states) + td_interner_bytes(&automaton->stacks) +
           automaton->states.count * sizeof *automaton->rows +
           automaton->fact_capacity * sizeof *automaton->facts + automaton->mask_bytes;
}

void td_automaton_free(td_automaton *automaton)
{
    for (uint32_t state = 0; state < automaton->states.count; state++) {
        td_free(automaton->rows[state].mask);
    }
    td_interner_free(&automaton->states);
    td_interner_free(&automaton->stacks);
    td_free(automaton->rows);
    td_free(automaton->facts);
    td_free(automaton->pending);
}

td_status td_automaton_check(const td_automaton *automaton, td_error *error)
{
    if (automaton->status == TD_TOO_LARGE) {
        return td_fail(error, TD_TOO_LARGE,
                       "it is too ambiguous: the next token leads to more states than the limit of "
                       "%s holds. Simplify it",
                       td_bytes_text(MAX_BYTES).text);
    }
    return automaton->status == TD_OK ? TD_OK : td_fail_memory(error);
}

// ---- Stacks ----

static frame top_of(const td_automaton *automaton, uint32_t stack)
{
    return *(const frame *)td_interned(&automaton->stacks, stack);
}

static struct td_stack_facts facts_of(const td_automaton *automaton, frame top)
{
    const td_expr_node *node = td_expr_at(automaton->all, top.expr);
    const td_expr_facts *facts = automaton->all->facts;

    if (node->kind == TD_EXPR_LENGTH && top.count == 1) {
        return (struct td_stack_facts){.limit = top.expr};
    }
    if (top.below == BOTTOM || automaton->facts[top.below].limit == TD_NEVER) {
        return (struct td_stack_facts){.limit = TD_NEVER};
    }

    td_counts own = facts[top.expr].characters;
    if (node->kind == TD_EXPR_REPEAT) {
        own = td_repeat_counts(facts[node->first].characters,
                               node->min - TD_MIN(node->min, top.count),
                               node->max == TD_UNBOUNDED ? node->max : node->max - top.count);
    }
    return (struct td_stack_facts){
        .limit = automaton->facts[top.below].limit,
        .rest = td_add_counts(own, automaton->facts[top.below].rest),
    };
}

// The count that stands for all those that cannot reach a bound within `margin` more.
static uint32_t typical_count(uint32_t count, const td_expr_node *bounds, uint64_t margin)
{
    if (count < bounds->min) {
        return count + margin < bounds->min ? 0 : count;
    }
    return count + margin < bounds->max ? bounds->min : count;
}

// Within a length, what fits depends on every count. So only the length itself is typical there.
static frame likeness_of(const td_automaton *automaton, frame top, td_expr limit)
{
    const td_expr_node *node = td_expr_at(automaton->all, limit == TD_NEVER ? top.expr : limit);

    if (node->kind == TD_EXPR_REPEAT) {
        top.count = typical_count(top.count, node, automaton->horizon);
    } else if (limit != TD_NEVER && top.length > node->min) {
        const uint64_t owed = automaton->all->facts[node->first].most_owed;

        top.length = typical_count(top.length, node, automaton->horizon + owed);
    }
    top.below = top.below == BOTTOM ? BOTTOM : automaton->facts[top.below].likeness;
    return top;
}

static uint32_t push(td_automaton *automaton, frame top)
{
    const uint32_t fresh = automaton->stacks.count;
    const bool has_room =
        automaton->status == TD_OK && td_reserve(&automaton->facts, &automaton->fact_capacity,
                                                 fresh + 1, sizeof *automaton->facts);
    const uint32_t stack = has_room ? td_intern(&automaton->stacks, &top, sizeof top) : TD_NO_ID;

    if (stack == TD_NO_ID) {
        automaton->status = automaton->status == TD_OK ? TD_OUT_OF_MEMORY : automaton->status;
    } else if (stack == fresh) {
        automaton->facts[stack] = facts_of(automaton, top);

        const frame like = likeness_of(automaton, top, automaton->facts[stack].limit);
        const uint32_t likeness = memcmp(&like, &top, sizeof top) ? push(automaton, like) : stack;
        automaton->facts[stack].likeness = likeness;
    }
    return stack;
}

// Whether a stack can still end within the length that it is in.
static bool fits_length(const td_automaton *automaton, uint32_t stack, uint32_t length)
{
    const struct td_stack_facts *facts = &automaton->facts[stack];

    if (facts->limit == TD_NEVER) {
        return true;
    }

    const td_expr_node *limit = td_expr_at(automaton->all, facts->limit);
    const td_counts total = td_add_counts(facts->rest, (td_counts){length, length});
    return total.least <= limit->max && total.most >= limit->min;
}

// ---- Making a state ----

static void add_pending(td_automaton *automaton, uint32_t stack)
{
    if (td_reserve(&automaton->pending, &automaton->pending_capacity, automaton->pending_count + 1,
                   sizeof stack)) {
        automaton->pending[automaton->pending_count++] = stack;
    } else {
        automaton->status = TD_OUT_OF_MEMORY;
    }
}

// Goes on with `expr`, and after that with the stack `below`.
static void enter(td_automaton *automaton, td_expr expr, uint32_t length, uint32_t below)
{
    if (automaton->all->facts[expr].is_possible) {
        add_pending(automaton, push(automaton, (frame){expr, 0, length, below}));
    }
}

// Goes on with what lies below a frame that is done.
static void leave(td_automaton *automaton, frame top)
{
    if (top.length == 0 || top.below == BOTTOM) {
        add_pending(automaton, top.below);
        return;
    }

    frame next = top_of(automaton, top.below);
    next.length = top.length;
    add_pending(automaton, push(automaton, next));
}

// Past its least, a count with no upper bound need not rise. That keeps a loop to one state.
static uint32_t raise_count(uint32_t count, const td_expr_node *bounds)
{
    return bounds->max == TD_UNBOUNDED ? TD_MIN(count + 1, bounds->min) : count + 1;
}

// Replaces a stack whose top is made of parts with those that it may go on as. The last of them is
// looked at first.
static void unfold(td_automaton *automaton, uint32_t stack, frame top, const td_expr_node *node)
{
    const td_expr limit = automaton->facts[stack].limit;

    switch (node->kind) {
    case TD_EXPR_THEN:
        enter(automaton, node->first, top.length,
              push(automaton, (frame){node->second, 0, 0, top.below}));
        break;
    case TD_EXPR_EITHER:
        enter(automaton, node->second, top.length, top.below);
        enter(automaton, node->first, top.length, top.below);
        break;
    case TD_EXPR_REPEAT:
        if (top.count < node->max) {
            enter(automaton, node->first, top.length,
                  push(automaton, (frame){top.expr, raise_count(top.count, node), 0, top.below}));
        }
        if (top.count >= node->min) {
            leave(automaton, top);
        }
        break;
    case TD_EXPR_REFERENCE:
        enter(automaton, automaton->all->targets[node->first], top.length, top.below);
        break;
    case TD_EXPR_CHARACTER:
        enter(automaton, node->first,
              limit == TD_NEVER ? 0 : raise_count(top.length, td_expr_at(automaton->all, limit)),
              top.below);
        break;
    case TD_EXPR_LENGTH:
        if (top.count == 0) {
            enter(automaton, node->first, 0, push(automaton, (frame){top.expr, 1, 0, top.below}));
        } else {
            add_pending(automaton, top.below);
        }
        break;
    default:
        leave(automaton, top);
    }
}

static td_match_state add_state(td_automaton *automaton, const state_list *list, size_t count)
{
    const uint32_t known = automaton->states.count;

    if (automaton->status == TD_OK &&
        (known == TD_MIXED || td_automaton_bytes(automaton) > MAX_BYTES)) {
        automaton->status = TD_TOO_LARGE;
    }
    if (automaton->status != TD_OK) {
        return TD_DEAD;
    }

    const bool has_room =
        td_reserve(&automaton->rows, &automaton->row_capacity, known + 1, sizeof *automaton->rows);
    const uint32_t state =
        has_room ? td_intern(&automaton->states, list, (1 + count) * sizeof(uint32_t)) : TD_NO_ID;
    if (state == TD_NO_ID) {
        automaton->status = TD_OUT_OF_MEMORY;
        return TD_DEAD;
    }
    if (state == known) {
        memset(&automaton->rows[state], 0xFF, sizeof *automaton->rows);
        automaton->rows[state].mask = NULL;
    }
    return (td_match_state)state;
}

// The state of the pending stacks. Their order, and so the readings that are kept, follows from the
// text alone.
static td_match_state settle(td_automaton *automaton)
{
    state_list list;
    size_t count = 0;

    list.is_final = false;
    automaton->round++;
    for (int visits = 0; automaton->pending_count > 0 && automaton->status == TD_OK &&
                         count < TD_MAX_READINGS && visits < MAX_VISITS;
         visits++, automaton->work++) {
        const uint32_t stack = automaton->pending[--automaton->pending_count];

        if (stack == BOTTOM) {
            list.is_final = true;
            continue;
        }

        const frame top = top_of(automaton, stack);
        if (automaton->facts[stack].round == automaton->round ||
            !fits_length(automaton, stack, top.length)) {
            continue;
        }
        automaton->facts[stack].round = automaton->round;

        const td_expr_node *node = td_expr_at(automaton->all, top.expr);
        if (node->kind == TD_EXPR_BYTE || node->kind == TD_EXPR_TOKEN ||
            node->kind == TD_EXPR_SPECIAL) {
            list.stacks[count++] = stack;
        } else {
            unfold(automaton, stack, top, node);
        }
    }
    automaton->pending_count = 0;
    return add_state(automaton, &list, count);
}

// ---- States ----

bool td_state_is_final(const td_automaton *automaton, td_match_state state)
{
    return td_interned(&automaton->states, state)[0];
}

size_t td_reading_count(const td_automaton *automaton, td_match_state state)
{
    return td_interned_count(&automaton->states, state) - 1;
}

static uint32_t stack_at(const td_automaton *automaton, td_match_state state, size_t index)
{
    return td_interned(&automaton->states, state)[1 + index];
}

const td_expr_node *td_reading_at(const td_automaton *automaton, td_match_state state, size_t index)
{
    return td_expr_at(automaton->all, top_of(automaton, stack_at(automaton, state, index)).expr);
}

// The first state of all is the one that has no readings.
static void add_dead_state(td_automaton *automaton)
{
    if (automaton->states.count == 0) {
        settle(automaton);
    }
}

td_match_state td_automaton_start(td_automaton *automaton)
{
    add_dead_state(automaton);
    enter(automaton, automaton->all->root, 0, BOTTOM);
    return settle(automaton);
}

// A stack's id is above those of its lower frames. So one pass down marks the frames in use, and
// one pass up copies them.
td_match_state td_automaton_adopt(td_automaton *automaton, const td_automaton *other,
                                  td_match_state state)
{
    const size_t count = td_reading_count(other, state);
    uint32_t *copies = TD_NEW(uint32_t, other->stacks.count);

    if (!copies) {
        automaton->status = TD_OUT_OF_MEMORY;
        return TD_DEAD;
    }
    add_dead_state(automaton);
    for (size_t i = 0; i < count; i++) {
        copies[stack_at(other, state, i)] = true;
    }
    for (uint32_t stack = other->stacks.count; stack-- > 0;) {
        if (copies[stack] && top_of(other, stack).below != BOTTOM) {
            copies[top_of(other, stack).below] = true;
        }
    }
    for (uint32_t stack = 0; stack < other->stacks.count; stack++) {
        if (copies[stack]) {
            frame top = top_of(other, stack);

            top.below = top.below == BOTTOM ? BOTTOM : copies[top.below];
            copies[stack] = push(automaton, top);
        }
    }

    state_list list = {.is_final = td_state_is_final(other, state)};
    for (size_t i = 0; i < count; i++) {
        list.stacks[i] = copies[stack_at(other, state, i)];
    }
    td_free(copies);
    return add_state(automaton, &list, count);
}

td_match_state td_state_likeness(td_automaton *automaton, td_match_state state)
{
    const size_t count = td_reading_count(automaton, state);
    state_list list;
    bool differs = false;

    list.is_final = td_state_is_final(automaton, state);
    for (size_t i = 0; i < count; i++) {
        list.stacks[i] = automaton->facts[stack_at(automaton, state, i)].likeness;
        differs |= list.stacks[i] != stack_at(automaton, state, i);
    }
    return differs ? add_state(automaton, &list, count) : state;
}

// The step is the same for every byte that the same readings take.
td_match_state td_automaton_learn(td_automaton *automaton, td_match_state state, uint8_t byte)
{
    td_byte_set alike;

    memset(&alike, 0xFF, sizeof alike);
    for (size_t i = td_reading_count(automaton, state); i-- > 0; automaton->work++) {
        const td_expr_node *node = td_reading_at(automaton, state, i);

        if (node->kind != TD_EXPR_BYTE) {
            continue;
        }

        const bool takes = td_byte_set_has(&node->bytes, byte);
        for (size_t word = 0; word < TD_COUNT(alike.words); word++) {
            alike.words[word] &= takes ? node->bytes.words[word] : ~node->bytes.words[word];
        }
        if (takes) {
            leave(automaton, top_of(automaton, stack_at(automaton, state, i)));
        }
    }

    const td_match_state next = settle(automaton);
    for (size_t word = 0; word < TD_COUNT(alike.words); word++) {
        for (uint32_t bits = alike.words[word]; bits != 0; bits &= bits - 1) {
            automaton->rows[state].next[32 * word + __builtin_ctz(bits)] = next;
        }
    }
    return next;
}

td_match_state td_after_special(td_automaton *automaton, td_match_state state, int32_t id)
{
    for (size_t i = td_reading_count(automaton, state); i-- > 0;) {
        const td_expr_node *node = td_reading_at(automaton, state, i);

        if (node->kind == (node->first == (uint32_t)id ? TD_EXPR_TOKEN : TD_EXPR_SPECIAL)) {
            leave(automaton, top_of(automaton, stack_at(automaton, state, i)));
        }
    }
    return settle(automaton);
}
