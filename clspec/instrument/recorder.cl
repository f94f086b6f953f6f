// Goes before a program whose values are to be recorded; see recording.py.
#pragma clang diagnostic ignored "-Weverything"

// One value, with a hash of it and of all that the work-item recorded before it.
typedef struct { ulong hash, bits, count; uint site, barriers, type, lane, met, _pad; } clspec_entry;
// From its `start`th value on, the work-item fills `row`. It reports the ends of its work-group.
typedef struct { ulong row, start, first, last; } clspec_watch;
typedef struct {
    global clspec_entry *row;
    ulong start, slots, shift, sought, hash, count;
    uint barriers, met;
} clspec_state;

#define CLSPEC_ID(id) \
    (id(0) + get_global_size(0) * (id(1) + get_global_size(1) * (ulong)id(2)))
#define CLSPEC_OWN(d) (get_global_id(d) - get_global_offset(d))
#define CLSPEC_FIRST(d) (CLSPEC_OWN(d) - get_local_id(d))
#define CLSPEC_LAST(d) (CLSPEC_FIRST(d) + get_local_size(d) - 1)

// Opens the kernel, whose added parameters are named here.
#define CLSPEC_BEGIN \
    clspec_state clspec_own = {0, 0, 0, clspec_shift, clspec_sought, 0, 0, 0, 0}; \
    clspec_state *clspec = &clspec_own; \
    if (CLSPEC_ID(CLSPEC_OWN) - clspec_first < clspec_items) { \
        global clspec_watch *watch = (global clspec_watch *)clspec_watches; \
        watch += CLSPEC_ID(CLSPEC_OWN) - clspec_first; \
        watch->first = CLSPEC_ID(CLSPEC_FIRST); \
        watch->last = CLSPEC_ID(CLSPEC_LAST); \
        clspec->row = (global clspec_entry *)clspec_log + (watch->row - 1) * clspec_slots; \
        clspec->slots = watch->row ? clspec_slots : 0; \
        clspec->start = watch->start; \
    }

// A slot is overwritten until it holds the last of its 2**shift values.
static __attribute__((noinline))
void clspec_put(clspec_state *s, uint site, uint type, uint lane, ulong bits) {
    s->hash = (s->hash ^ (s->hash >> 29) ^ bits) * 0x9E3779B97F4A7C15ul + site;
    s->met |= bits == s->sought;
    ulong count = s->count++, slot = (count - s->start) >> s->shift;
    if (count >= s->start && slot < s->slots) {
        clspec_entry entry = {s->hash, bits, count, site, s->barriers, type, lane, s->met, 0};
        s->row[slot] = entry;
    }
}

// On NVIDIA, _Generic matches no variable's type, because it minds the address space.
#define CLSPEC_IS(type) __builtin_types_compatible_p(__typeof__(clspec_value), type)

// Gives the expression's value, and records it if it is a number or a vector.
#define CLSPEC(site, e) ({ \
    __typeof__(((void)0, e)) clspec_value = e; \
    clspec_note(clspec, site, \
        __builtin_choose_expr(CLSPEC_TYPES CLSPEC_IS(bool), clspec_value, (void *)0)); \
    clspec_value; })
