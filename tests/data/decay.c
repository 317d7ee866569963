/* A model for FMI 2 and 3, Co-Simulation and Model Exchange, with exact solutions.

   x' = u - k x. The saw rises at rate 1, and falls to 0 at each period, which `teeth` counts.
   The instantiation token chooses the solver of Co-Simulation: 0 is exact, -1 takes one Euler step
   a call, and a positive number is an internal step, of which only whole ones are taken.
   From time 0.5 on, `fault` 1 is an error, 2 a discarded step, 3 a crash and 4 a hang. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

enum { TIME, X, DX, SAW, DSAW, K, U, PERIOD, RISE, TEETH, FAULT, COUNT };
enum { OK = 0, DISCARD = 2, ERROR = 3 };
typedef void (*Log2)(void *, const char *, int, const char *, const char *, ...);
typedef void (*Log3)(void *, int, const char *, const char *);

static double v[COUNT] = {[X] = 1, [DSAW] = 1, [K] = 1, [PERIOD] = 0.37, [RISE] = 10};
static double solver, end = INFINITY;
static Log2 log2_;
static Log3 log3_;

static int complain(int status, const char *text) {
    if (log2_) log2_(NULL, "decay", status, "error", "%s", text);
    if (log3_) log3_(NULL, status, "error", text);
    return status;
}

static int health(double time) {
    if (time > end + 1e-9) return complain(ERROR, "beyond the stop time");
    if (time <= 0.5 || !v[FAULT]) return OK;
    if (v[FAULT] == 3) abort();
    if (v[FAULT] == 4) sleep(600);
    return complain(v[FAULT] == 1 ? ERROR : DISCARD, "the valve is stuck");
}

static int step(double time, double h) {
    if (health(time + h)) return health(time + h);
    if (solver > 0) h = floor((time + h - v[TIME]) / solver + 1e-9) * solver;
    if (solver < 0) v[X] += h * (v[U] - v[K] * v[X]);
    else v[X] = v[U] / v[K] + (v[X] - v[U] / v[K]) * exp(-v[K] * h);
    v[TIME] += h;
    v[TEETH] = floor(v[TIME] / v[PERIOD]);
    v[SAW] = v[TIME] - v[TEETH] * v[PERIOD];
    return OK;
}

static void event(void) {
    if (v[SAW] >= v[PERIOD] - 1e-9) v[SAW] = 0, v[TEETH]++;
}

#define BOTH(name, parameters, ...) \
    int fmi2##name parameters { __VA_ARGS__; return OK; } \
    int fmi3##name parameters { __VA_ARGS__; return OK; }
#define ACCESS(fmi, name, type) \
    int fmi##Get##name(void *m, unsigned *r, size_t n, type *out) { \
        while (n--) out[n] = v[r[n]]; \
        return OK; \
    } \
    int fmi##Set##name(void *m, unsigned *r, size_t n, type *in) { \
        while (n--) v[r[n]] = in[n]; \
        return OK; \
    }
ACCESS(fmi2, Real, double) ACCESS(fmi2, Integer, int)
ACCESS(fmi3, Float64, double) ACCESS(fmi3, Int32, int) ACCESS(fmi3, Int64, long)
BOTH(SetTime, (void *m, double time), v[TIME] = time)
BOTH(SetContinuousStates, (void *m, double *x), v[X] = x[0], v[SAW] = x[1])
BOTH(GetContinuousStates, (void *m, double *x), x[0] = v[X], x[1] = v[SAW])
BOTH(GetNominalsOfContinuousStates, (void *m, double *x), x[0] = x[1] = 1)
BOTH(GetEventIndicators, (void *m, double *z), z[0] = v[PERIOD] - v[SAW])

int fmi2GetDerivatives(void *m, double *dx) {
    dx[0] = v[U] - v[K] * v[X], dx[1] = 1;
    return health(v[TIME]);
}
int fmi3GetContinuousStateDerivatives(void *m, double *dx) { return fmi2GetDerivatives(m, dx); }
int fmi2DoStep(void *m, double time, double h) { return step(time, h); }
int fmi3DoStep(void *m, double time, double h) { return step(time, h); }
int fmi2NewDiscreteStates() { return event(), OK; }
int fmi3UpdateDiscreteStates() { return event(), OK; }

int fmi2SetupExperiment(void *m, int tolerant, double tolerance, double t, int ends, double stop) {
    return end = ends ? stop : end, OK;
}
int fmi3EnterInitializationMode(void *m, bool tolerant, double tolerance, double t, bool ends,
                                double stop) {
    return end = ends ? stop : end, OK;
}

void *fmi2Instantiate(char *name, int kind, char *token, char *resources, Log2 *callbacks,
                      int visible, int logging) {
    return solver = atof(token), log2_ = logging ? callbacks[0] : NULL, v;
}
void *fmi3InstantiateModelExchange(char *name, char *token, char *resources, bool visible,
                                   bool logging, void *environment, Log3 log) {
    return log3_ = log, v;
}
void *fmi3InstantiateCoSimulation(char *name, char *token, char *resources, bool visible,
                                  bool logging, bool events, bool early, void *required, size_t n,
                                  void *environment, Log3 log) {
    return solver = atof(token), log3_ = log, v;
}
