#include "admission/needs.h"

#include "base/bits.h"

#include <stdlib.h>

#define BUCKETS 1024
#define KINDS_IN_BUCKET 16
#define SAMPLES 32
/* A sample within this factor of a request's size says well what that needs. */
#define CLOSE 1.25
/* Estimates are raised by a twentieth, for rounding and for what a runtime's threads allocate. */
#define MARGIN 1.05
#define LARGEST_ESTIMATE 0x1p50

typedef inferpool_private_shape Shape;

typedef struct Sample {
    Shape shape;
    size_t bytes;
    uint64_t learned;    /* the revision at its latest measurement */
    bool is_lower_bound; /* it says nothing of smaller requests, so it is never scaled */
} Sample;

typedef struct Kind {
    struct Kind *next; /* in its bucket, the most recently used first */
    uint64_t key;
    size_t count;
    Sample samples[SAMPLES];
} Kind;

static Kind *buckets[BUCKETS];
static uint64_t revision;

/* With `add`, a full bucket gives up its least recently used kind. NULL if there is none. */
static Kind *find(uint64_t key, bool add) {
    Kind **first = &buckets[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) % BUCKETS], **link = first;
    for (size_t place = 1; *link && (*link)->key != key && place < KINDS_IN_BUCKET; place++)
        link = &(*link)->next;
    Kind *kind = *link;
    if (!add && (!kind || kind->key != key))
        return NULL;
    if (kind)
        *link = kind->next;
    else
        kind = calloc(1, sizeof *kind);
    if (!kind)
        return NULL;
    if (kind->key != key)
        kind->count = 0;
    kind->key = key;
    kind->next = *first;
    return *first = kind;
}

#define FOR_EACH_SAMPLE(each, kind)                                                                \
    for (Sample * (each) = (kind)->samples; (each) < (kind)->samples + (kind)->count; (each)++)

/* A request with no size says nothing about one that has a size. */
static bool covers(const Shape *large, const Shape *small) {
    if (large->size < small->size || (large->size > 0) != (small->size > 0))
        return false;
    for (size_t i = 0; i < INFERPOOL_PRIVATE_AXES; i++)
        if (large->axes[i] < small->axes[i])
            return false;
    return true;
}

static Sample *sample_at(Kind *kind, const Shape *shape) {
    FOR_EACH_SAMPLE (each, kind)
        if (covers(&each->shape, shape) && covers(shape, &each->shape))
            return each;
    return NULL;
}

static const Sample *neediest_below(Kind *kind, const Shape *shape) {
    const Sample *below = NULL;
    FOR_EACH_SAMPLE (each, kind)
        if (covers(shape, &each->shape) && (!below || each->bytes > below->bytes))
            below = each;
    return below;
}

/* Between the two nearest sizes seen. That overestimates a quadratic need, which is safe. */
static double interpolate(const Sample *below, const Sample *above, double size) {
    double in_proportion = (double)above->bytes * size / above->shape.size;
    if (!below || above->shape.size <= below->shape.size)
        return in_proportion;
    double part = (size - below->shape.size) / (above->shape.size - below->shape.size);
    double on_line = (double)below->bytes + part * ((double)above->bytes - (double)below->bytes);
    return on_line > in_proportion ? on_line : in_proportion;
}

/* How many times longer than the sample the shape is, where that is most. */
static double stretch(const Shape *shape, const Shape *sample) {
    double most = shape->size > sample->size ? shape->size / sample->size : 1;
    for (size_t i = 0; i < INFERPOOL_PRIVATE_AXES; i++)
        if (shape->axes[i] > most * sample->axes[i])
            most = shape->axes[i] / (sample->axes[i] ? (double)sample->axes[i] : 1);
    return most;
}

static Estimate estimate_of(double bytes, bool is_guess) {
    bytes *= MARGIN;
    return (Estimate){(size_t)(bytes < LARGEST_ESTIMATE ? bytes : LARGEST_ESTIMATE), true,
                      .is_guess = is_guess};
}

static Estimate scale(const Sample *sample, const Sample *below, const RequestSpec *spec) {
    const Shape *shape = &spec->shape;
    double ratio = shape->size / sample->shape.size;
    if (!covers(&sample->shape, shape)) {
        /* Attention's need grows with the square of the length. */
        double longer = stretch(shape, &sample->shape);
        return estimate_of((double)sample->bytes * ratio * longer, longer > CLOSE);
    }
    if (spec->automatic || spec->rerun)
        return estimate_of(interpolate(below, sample, shape->size), false);
    /* A program's own measure of size may level off, as a text's does when it is truncated. */
    return estimate_of((double)sample->bytes, ratio * CLOSE < 1);
}

Estimate needs_estimate(const RequestSpec *spec) {
    Estimate best = {.is_guess = true};
    Kind *kind = find(spec->kind, false);
    if (!kind)
        return best;
    const Sample *exact = sample_at(kind, &spec->shape);
    if (exact) {
        best = estimate_of((double)exact->bytes, false);
        best.least = exact->bytes;
        return best;
    }
    const Sample *below = neediest_below(kind, &spec->shape);
    FOR_EACH_SAMPLE (each, kind) {
        if (each->is_lower_bound || each->shape.size <= 0 || spec->shape.size <= 0)
            continue;
        Estimate scaled = scale(each, below, spec);
        if (!best.is_known || scaled.bytes < best.bytes)
            best = scaled;
    }
    return below ? (Estimate){larger(best.bytes, below->bytes), true, best.is_guess, below->bytes}
                 : best;
}

/* Such a sample is not worth another's place: frequent small requests would push out rare ones. */
static bool was_foreseen(const RequestSpec *spec, size_t bytes) {
    Estimate estimate = needs_estimate(spec);
    return !estimate.is_guess && bytes <= estimate.bytes &&
           (double)estimate.bytes <= (double)bytes * MARGIN * MARGIN;
}

/* The largest sample stays, since it bounds all others. */
static Sample *place_for_sample(Kind *kind) {
    if (kind->count < SAMPLES)
        return &kind->samples[kind->count++];
    Sample *largest = kind->samples;
    FOR_EACH_SAMPLE (each, kind)
        if (!each->is_lower_bound &&
            (largest->is_lower_bound || each->shape.size > largest->shape.size))
            largest = each;
    Sample *oldest = largest == kind->samples ? largest + 1 : kind->samples;
    FOR_EACH_SAMPLE (each, kind)
        if (each != largest && each->learned < oldest->learned)
            oldest = each;
    return oldest;
}

void needs_learn(const RequestSpec *spec, size_t least, size_t most) {
    Kind *kind = find(spec->kind, true);
    if (!kind)
        return;
    revision++;
    Sample *sample = sample_at(kind, &spec->shape);
    bool is_lower_bound = most == SIZE_MAX;
    if (!sample && kind->count == SAMPLES && was_foreseen(spec, most))
        return;
    if (!sample || (is_lower_bound ? least > sample->bytes : sample->is_lower_bound)) {
        *(sample ? sample : place_for_sample(kind)) =
            (Sample){spec->shape, is_lower_bound ? least : most, revision, is_lower_bound};
        return;
    }
    /* Down slowly, since the same shape may need more another time; with no size, it will. */
    size_t fall = excess_over(sample->bytes, most) / (spec->shape.size > 0 ? 4 : 16);
    sample->bytes = larger(least, sample->bytes - fall);
    sample->learned = revision;
}

uint64_t needs_revision(void) {
    return revision;
}
