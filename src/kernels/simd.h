/* Glue that lets Cython treat one vector register as a number, through GCC/clang extensions. */
#include <math.h>

#if defined(__AVX512F__)
#define LANES 8
#define LIBMVEC(f) _ZGVeN8v_##f
#elif defined(__AVX2__)
#define LANES 4
#define LIBMVEC(f) _ZGVdN4v_##f
#else
#define LANES 2
#define LIBMVEC(f) _ZGVbN2v_##f
#endif

/* Tiles stay in registers only if their constant sizes reach the loops. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef unsigned long long mask __attribute__((vector_size(8 * LANES)));
typedef double loose_vec __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

#define load(p) ((vec) * (const loose_vec *)(p))
#define store(p, v) (*(loose_vec *)(p) = (v))
#define prefetch(p) __builtin_prefetch(p, 0, 2)
#define splat(x) ((double)(x) - (vec){0})
#define below(a, b) ((mask)((a) < (b)))
#define as_bits(v) ((mask)(v))
#define from_bits(m) ((vec)(m))
#define lane(v, i) ((v)[i])
#define set_lane(v, i, x) ((v)[i] = (x))
#define EACH_LANE for (int i = 0; i < LANES; i++)
static inline vec vsqrt(vec v) { EACH_LANE v[i] = sqrt(v[i]); return v; }
static inline vec where(mask m, vec a, vec b) { return (vec)(((mask)a & m) | ((mask)b & ~m)); }

#ifdef __AVX512F__
#include <immintrin.h>
#define lane_sum _mm512_reduce_add_pd
#define lane_max _mm512_reduce_max_pd
#define vmax(a, b) _mm512_max_pd(b, a)
#define load_first(p, n) _mm512_maskz_loadu_pd((1u << (n)) - 1, p)
#define store_first(p, v, n) _mm512_mask_storeu_pd(p, (1u << (n)) - 1, v)
#else
static inline double lane_sum(vec v) { double s = 0; EACH_LANE s += v[i]; return s; }
static inline double lane_max(vec v) { double m = v[0]; EACH_LANE m = v[i] > m ? v[i] : m; return m; }
static inline vec vmax(vec a, vec b) { return where(below(a, b), b, a); }
static inline vec load_first(const double *p, int n) { vec v = {0}; EACH_LANE if (i < n) v[i] = p[i]; return v; }
static inline void store_first(double *p, vec v, int n) { EACH_LANE if (i < n) p[i] = v[i]; }
#endif

#ifdef HAVE_LIBMVEC
#define VECTOR_MATH "libmvec"
#define vexp LIBMVEC(exp)
vec vexp(vec);
#else
#define VECTOR_MATH "libm"
static inline vec vexp(vec v) { EACH_LANE v[i] = exp(v[i]); return v; }
#endif
