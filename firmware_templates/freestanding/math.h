/* Zig has no C library for bare metal. Its runtime defines a few of these functions, and the rest are made from
 * those in double precision, which leaves them exact to within a rounding. */
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

double exp(double x);
double log(double x);
float cosf(float x);
float expf(float x);
float fmodf(float x, float y);
float logf(float x);
float sinf(float x);
float sqrtf(float x);

static inline double aotc_expm1(double x) { return __builtin_fabs(x) < 1e-5 ? x + x * x / 2 : exp(x) - 1; }

static inline float expm1f(float x) { return (float)aotc_expm1(x); }

static inline float log1pf(float x) { return (float)(__builtin_fabsf(x) < 1e-5f ? x - x * (x / 2.0) : log(1.0 + x)); }

static inline float tanhf(float x) {
    const double below_zero = aotc_expm1(-2.0 * __builtin_fabsf(x));
    return __builtin_copysignf((float)(below_zero / (below_zero + 2)), x);
}

static inline float powf(float x, float y) {
    if (y == 0 || x == 1) return 1;
    const float parity = __builtin_fabsf(y) < 0x1p24f ? __builtin_fabsf(fmodf(y, 2)) : 0;
    if (x < 0 && parity != 0 && parity != 1) return NAN;
    const float magnitude = (float)exp(y * log(__builtin_fabsf(x)));
    return parity == 1 ? __builtin_copysignf(magnitude, x) : magnitude;
}

/* For |x| up to 3: a series of positive terms, in which nothing cancels. */
static inline double aotc_erf_near_zero(double x) {
    double term = x, sum = x;
    for (int odd = 3; odd < 120; odd += 2) sum += term *= 2 * x * x / odd;
    return 1.1283791670955126 * exp(-x * x) * sum;
}

/* For x from 3: Laplace's continued fraction. */
static inline double aotc_erfc_far_out(double x) {
    double denominator = x;
    for (int depth = 40; depth > 0; depth--) denominator = x + depth / (2 * denominator);
    return 0.5641895835477563 * exp(-x * x) / denominator;
}

static inline float erfcf(float x) {
    return (float)(x > 3 ? aotc_erfc_far_out(x) : x < -3 ? 2 - aotc_erfc_far_out(-x) : 1 - aotc_erf_near_zero(x));
}

static inline float erff(float x) {
    return (float)(x > 3 ? 1 - aotc_erfc_far_out(x) : x < -3 ? aotc_erfc_far_out(-x) - 1 : aotc_erf_near_zero(x));
}
