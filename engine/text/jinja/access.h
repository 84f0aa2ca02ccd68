// The parts of values: a.b, a[b] and a[b:c:d].
#ifndef TD_JINJA_ACCESS_H
#define TD_JINJA_ACCESS_H

#include "engine/text/jinja/value.h"

// As in Jinja, a.b tries a method before a key, and a['b'] a key before a method. What is not
// there is undefined.
jinja_value jinja_attribute(jinja_run *run, jinja_value value, jinja_value name);
jinja_value jinja_subscript(jinja_run *run, jinja_value value, jinja_value key);
jinja_value jinja_slice(jinja_run *run, jinja_value value, jinja_value start, jinja_value stop,
                        jinja_value step);

jinja_value jinja_new_namespace(jinja_run *run);
void jinja_store(jinja_run *run, jinja_value space, jinja_value name, jinja_value value);

// A `for` statement's items. Its condition may read what its body sets, so it is tried on an item
// only when the loop, or `loop.last` or the like, gets there.
typedef struct jinja_loop {
    jinja_value items;   // a list of those that it has accepted
    jinja_value untried; // a list
    size_t index;
    bool (*accepts)(jinja_run *run, struct jinja_loop *loop, jinja_value item);
} jinja_loop;

bool jinja_loop_has(jinja_run *run, jinja_loop *loop, size_t index);

#endif
