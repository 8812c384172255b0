/* Memory outside requests is of two kinds. The baseline, such as weights, stays. The rest is
 * requests' inputs and results, for which it is worth waiting. Blocks do not say which they are, so
 * this goes by when they appeared: while no request ran, or while one did. */
#ifndef ADMISSION_BASELINE_H
#define ADMISSION_BASELINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Baseline {
    size_t bytes;
    size_t held;          /* inputs and results */
    size_t after_request; /* `bytes` when a request last ran, but for what is in doubt */
    size_t recent_rise;   /* of `bytes` before the latest requests, which may be their inputs */
    size_t lowest;        /* that `bytes` and `held` together have been since `since_ns` */
    uint64_t since_ns;
} Baseline;

/* `outside` is the part of `live` that is not counted for a request, and `working` the part of that
 * which may be a running request's all the same. Call it before each request starts or ends. */
void baseline_update(Baseline *baseline, size_t live, size_t outside, size_t working,
                     bool requests_run, uint64_t now);
/* A request has arrived with so many bytes of inputs. */
void baseline_deduct_inputs(Baseline *baseline, size_t inputs);

#endif
