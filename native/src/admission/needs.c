#include "admission/needs.h"

#include "base/bits.h"
#include "base/os.h"

#define KINDS 256
#define SAMPLES 64
#define EXCESSES 8
/* What a refusal teaches is checked again after this, in case its cause lay elsewhere. */
#define EXCESS_LIFE (30 * SECOND)
/* A sample this much larger than a request still says well what that needs. */
#define CLOSE 1.25
/* A sample bounds the need of a request up to this many times as large. */
#define REACH 2
/* Estimates are raised by this many 64ths, for rounding and for the gaps between blocks. */
#define MARGIN 3
#define CAUTION_STEP 16
#define MOST_CAUTION 192
/* Measuring slows allocation a little, so a known shape is measured only now and then. */
#define FIRST_MEASUREMENTS 8
#define MEASURE_EVERY 16

typedef struct Sample {
    Shape shape;
    size_t bytes;
    uint64_t last_used;
} Sample;

typedef struct Excess {
    Shape shape;
    size_t bytes;
    uint64_t contents, expires_ns;
} Excess;

typedef struct Kind {
    uint64_t last_used, served;
    size_t caution; /* further 64ths */
    bool erratic;   /* its shape does not tell whether it fits */
    bool has_suspect;
    Shape suspect;
    size_t sample_count, excess_count;
    Excess excesses[EXCESSES];
    Sample samples[SAMPLES];
} Kind;

static uint64_t keys[KINDS], uses, revision;
static size_t kind_count;
static Kind *kinds;

static Kind *find(const Order *order) {
    for (size_t i = 0; i < kind_count; i++) {
        if (keys[i] == order->kind) {
            kinds[i].last_used = ++uses;
            return &kinds[i];
        }
    }
    return NULL;
}

static size_t place_for_kind(void) {
    if (kind_count < KINDS)
        return kind_count++;
    size_t oldest = 0;
    for (size_t i = 1; i < KINDS; i++)
        if (kinds[i].last_used < kinds[oldest].last_used)
            oldest = i;
    return oldest;
}

/* NULL only if the system has no memory for the table. */
static Kind *find_to_change(const Order *order) {
    revision++;
    Kind *kind = find(order);
    if (!kinds)
        kinds = os_map(KINDS * sizeof *kinds);
    if (kind || !kinds)
        return kind;
    size_t place = place_for_kind();
    keys[place] = order->kind;
    kinds[place] = (Kind){.last_used = ++uses};
    return &kinds[place];
}

/* A request with no size says nothing about one that has a size. */
static bool covers(const Shape *large, const Shape *small) {
    if (large->size < small->size || (large->size > 0) != (small->size > 0))
        return false;
    for (size_t i = 0; i < INFERPOOL_PRIVATE_AXES; i++)
        if (large->axes[i] < small->axes[i])
            return false;
    return true;
}

static bool is_same(const Shape *a, const Shape *b) {
    return covers(a, b) && covers(b, a);
}

static Sample *sample_at(Kind *kind, const Shape *shape) {
    for (size_t i = 0; i < kind->sample_count; i++)
        if (is_same(&kind->samples[i].shape, shape))
            return &kind->samples[i];
    return NULL;
}

static const Sample *neediest_below(const Kind *kind, const Shape *shape) {
    const Sample *below = NULL;
    for (const Sample *each = kind->samples; each < kind->samples + kind->sample_count; each++)
        if (covers(shape, &each->shape) && (!below || each->bytes > below->bytes))
            below = each;
    return below;
}

/* For need that grows at least as fast as size, a straight line between samples lies above it. */
static double interpolate(const Sample *below, const Sample *above, double size) {
    double in_proportion = (double)above->bytes * size / above->shape.size;
    if (!below || above->shape.size <= below->shape.size)
        return in_proportion;
    double part = (size - below->shape.size) / (above->shape.size - below->shape.size);
    double on_line = (double)below->bytes + part * ((double)above->bytes - (double)below->bytes);
    return on_line > in_proportion ? on_line : in_proportion;
}

/* How many times longer than the sample the shape is, along the axis where that is most. */
static double stretch(const Shape *shape, const Shape *sample) {
    double most = 1;
    for (size_t i = 0; i < INFERPOOL_PRIVATE_AXES; i++)
        if (shape->axes[i] > most * sample->axes[i])
            most = shape->axes[i] / (sample->axes[i] ? (double)sample->axes[i] : 1);
    return most;
}

static Estimate infer_from(const Sample *sample, const Sample *below, const Order *order) {
    const Shape *shape = &order->shape;
    double bytes = (double)sample->bytes;
    Certainty certainty = NEED_INFERRED;
    if (covers(&sample->shape, shape)) {
        /* A program's own measure of size may level off, as a text does when it is truncated. */
        if (order->rerun || (order->automatic && below))
            bytes = interpolate(below, sample, shape->size);
        else if (sample->shape.size > CLOSE * shape->size)
            certainty = NEED_ROUGH;
    } else if (order->rerun && shape->size > 0 && sample->shape.size >= shape->size) {
        /* Fewer but longer rows: allow for need that is quadratic in their length. */
        bytes = interpolate(NULL, sample, shape->size) * stretch(shape, &sample->shape);
        certainty = NEED_ROUGH;
    } else {
        return (Estimate){.certainty = NEED_UNKNOWN};
    }
    return (Estimate){certainty, bytes < 0x1p56 ? (size_t)bytes : (size_t)1 << 56, true};
}

/* Only where a low guess costs no more than a rerun. It allows for need that is quadratic. */
static Estimate bound_from(const Sample *below, const Order *order) {
    if (!below || !order->rerun || below->shape.size <= 0)
        return (Estimate){NEED_UNKNOWN, 0, true};
    double by_size = order->shape.size / below->shape.size;
    double by_axis = stretch(&order->shape, &below->shape);
    double times = by_size > by_axis ? by_size : by_axis;
    if (times > REACH)
        return (Estimate){NEED_UNKNOWN, 0, true};
    return (Estimate){NEED_BOUNDED, (size_t)((double)below->bytes * times * times), true};
}

static Estimate infer(Kind *kind, const Order *order) {
    const Sample *below = neediest_below(kind, &order->shape);
    Estimate best = {NEED_UNKNOWN, 0, true};
    Sample *source = NULL;
    for (Sample *each = kind->samples; each < kind->samples + kind->sample_count; each++) {
        Estimate guess = infer_from(each, below, order);
        if (guess.certainty > best.certainty ||
            (guess.certainty == best.certainty && guess.bytes < best.bytes)) {
            best = guess;
            source = each;
        }
    }
    if (!source)
        return bound_from(below, order);
    source->last_used = uses;
    if (below)
        best.bytes = larger(best.bytes, below->bytes);
    return best;
}

Estimate needs_estimate(const Order *order) {
    Kind *kind = find(order);
    if (!kind || (kind->has_suspect && covers(&order->shape, &kind->suspect)))
        return (Estimate){NEED_UNKNOWN, 0, true};
    Sample *exact = sample_at(kind, &order->shape);
    Estimate estimate;
    if (exact) {
        exact->last_used = uses;
        bool due = kind->served < FIRST_MEASUREMENTS || kind->served % MEASURE_EVERY == 0;
        estimate = (Estimate){NEED_MEASURED, exact->bytes, due || kind->caution};
    } else {
        estimate = infer(kind, order);
    }
    estimate.bytes += estimate.bytes / 64 * (MARGIN + kind->caution);
    return estimate;
}

uint64_t needs_revision(void) {
    return revision;
}

/* The largest sample stays, or requests of its size would run alone again. */
static Sample *place_for_sample(Kind *kind) {
    if (kind->sample_count < SAMPLES)
        return &kind->samples[kind->sample_count++];
    Sample *largest = kind->samples, *oldest = NULL;
    for (Sample *each = kind->samples; each < kind->samples + SAMPLES; each++)
        if (each->shape.size > largest->shape.size)
            largest = each;
    for (Sample *each = kind->samples; each < kind->samples + SAMPLES; each++)
        if (each != largest && (!oldest || each->last_used < oldest->last_used))
            oldest = each;
    return oldest;
}

static void clear_suspicion(Kind *kind, const Shape *shape) {
    if (kind->has_suspect && covers(shape, &kind->suspect))
        kind->has_suspect = false;
}

void needs_note_peak(const Order *order, size_t bytes) {
    Kind *kind = find_to_change(order);
    if (!kind)
        return;
    clear_suspicion(kind, &order->shape);
    for (size_t i = 0; i < smaller(kind->excess_count, EXCESSES); i++) {
        Excess *excess = &kind->excesses[i];
        if (!covers(&order->shape, &excess->shape) || bytes >= excess->bytes)
            continue;
        if (bytes < excess->bytes / 2 && order->contents == excess->contents)
            kind->erratic = true;
        if (order->contents == INFERPOOL_PRIVATE_CONTENTS_UNREAD)
            excess->expires_ns = 0; /* it was tried again, and has fitted */
    }
    Sample *sample = sample_at(kind, &order->shape);
    if (!sample) {
        *place_for_sample(kind) = (Sample){order->shape, bytes, uses};
        return;
    }
    /* Down slowly, since the same shape may need more another time; with no size, it will. */
    size_t fall = excess_over(sample->bytes, bytes) / (order->shape.size > 0 ? 4 : 16);
    sample->bytes = larger(bytes, sample->bytes - fall);
}

void needs_note_served(const Order *order) {
    Kind *kind = find(order);
    if (kind) {
        kind->served++;
        kind->caution = excess_over(kind->caution, 1);
    }
}

void needs_note_crowding(const Order *order) {
    Kind *kind = find_to_change(order);
    if (kind)
        kind->caution = smaller(kind->caution + CAUTION_STEP, MOST_CAUTION);
}

void needs_note_suspect(const Order *order) {
    Kind *kind = find_to_change(order);
    if (kind) {
        kind->has_suspect = true;
        kind->suspect = order->shape;
    }
}

static bool was_served_with_less(const Kind *kind, const Shape *shape, size_t bytes) {
    for (const Sample *each = kind->samples; each < kind->samples + kind->sample_count; each++)
        if (covers(&each->shape, shape) && each->bytes + each->bytes / 4 < bytes)
            return true;
    return false;
}

void needs_note_excess(const Order *order, size_t bytes, uint64_t now) {
    Kind *kind = find_to_change(order);
    if (!kind)
        return;
    clear_suspicion(kind, &order->shape);
    if (order->shape.size <= 0 || order->contents <= INFERPOOL_PRIVATE_CONTENTS_UNKNOWABLE)
        return;
    if (was_served_with_less(kind, &order->shape, bytes))
        kind->erratic = true;
    kind->excesses[kind->excess_count++ % EXCESSES] =
        (Excess){order->shape, bytes, order->contents, now + EXCESS_LIFE};
}

size_t needs_known_excess(const Order *order, uint64_t now) {
    const Kind *kind = find(order);
    size_t bytes = 0;
    for (size_t i = 0; kind && !kind->erratic && i < smaller(kind->excess_count, EXCESSES); i++) {
        const Excess *excess = &kind->excesses[i];
        if (now < excess->expires_ns && covers(&order->shape, &excess->shape) &&
            (order->contents == excess->contents ||
             order->contents == INFERPOOL_PRIVATE_CONTENTS_UNREAD))
            bytes = larger(bytes, excess->bytes);
    }
    return bytes;
}
