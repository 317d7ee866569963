/* A tank of 1 m2, with as much of FMI 3 co-simulation as a plain run calls. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

enum { TIME, INFLOW, ORIFICE, LEVEL, COUNT };
enum { OK = 0, ERROR = 3 };

/* Torricelli's law: water leaves at the speed sqrt(2 g h). */
static double rise(const double *tank, double level) {
    return tank[INFLOW] - tank[ORIFICE] * sqrt(2 * 9.81 * fmax(level, 0));
}

void *fmi3InstantiateCoSimulation() {
    double *tank = calloc(COUNT, sizeof(double));
    tank[INFLOW] = 0.02;
    tank[ORIFICE] = 0.005;
    tank[LEVEL] = 0.2;
    return tank;
}

int fmi3SetFloat64(double *tank, const unsigned *which, size_t count, const double *values) {
    for (size_t i = 0; i < count; i++) tank[which[i]] = values[i];
    return OK;
}

int fmi3GetFloat64(double *tank, const unsigned *which, size_t count, double *values) {
    for (size_t i = 0; i < count; i++) values[i] = tank[which[i]];
    return OK;
}

int fmi3DoStep(double *tank, double time, double step, bool final, bool *event, bool *stop,
               bool *early, double *reached) {
    double midpoint = tank[LEVEL] + step / 2 * rise(tank, tank[LEVEL]);
    tank[LEVEL] += step * rise(tank, midpoint);
    *reached = tank[TIME] = time + step;
    *event = *stop = *early = false;
    return OK;
}

int fmi3EnterInitializationMode() { return OK; }
int fmi3ExitInitializationMode() { return OK; }
int fmi3Terminate() { return OK; }
void fmi3FreeInstance(double *tank) { free(tank); }
const char *fmi3GetVersion() { return "3.0"; }

/* The standard asks that every function exists. */
#define LACKS(name) int fmi3##name() { return ERROR; }
LACKS(SetDebugLogging) LACKS(InstantiateModelExchange) LACKS(InstantiateScheduledExecution)
LACKS(EnterEventMode) LACKS(Reset) LACKS(GetFloat32) LACKS(GetInt8) LACKS(GetUInt8) LACKS(GetInt16)
LACKS(GetUInt16) LACKS(GetInt32) LACKS(GetUInt32) LACKS(GetInt64) LACKS(GetUInt64) LACKS(GetBoolean)
LACKS(GetString) LACKS(GetBinary) LACKS(GetClock) LACKS(SetFloat32) LACKS(SetInt8) LACKS(SetUInt8)
LACKS(SetInt16) LACKS(SetUInt16) LACKS(SetInt32) LACKS(SetUInt32) LACKS(SetInt64) LACKS(SetUInt64)
LACKS(SetBoolean) LACKS(SetString) LACKS(SetBinary) LACKS(SetClock)
LACKS(GetNumberOfVariableDependencies) LACKS(GetVariableDependencies) LACKS(GetFMUState)
LACKS(SetFMUState) LACKS(FreeFMUState) LACKS(SerializedFMUStateSize) LACKS(SerializeFMUState)
LACKS(DeserializeFMUState) LACKS(GetDirectionalDerivative) LACKS(GetAdjointDerivative)
LACKS(EnterConfigurationMode) LACKS(ExitConfigurationMode) LACKS(GetIntervalDecimal)
LACKS(GetIntervalFraction) LACKS(GetShiftDecimal) LACKS(GetShiftFraction) LACKS(SetIntervalDecimal)
LACKS(SetIntervalFraction) LACKS(SetShiftDecimal) LACKS(SetShiftFraction)
LACKS(EvaluateDiscreteStates) LACKS(UpdateDiscreteStates) LACKS(EnterContinuousTimeMode)
LACKS(CompletedIntegratorStep) LACKS(SetTime) LACKS(SetContinuousStates)
LACKS(GetContinuousStateDerivatives) LACKS(GetEventIndicators) LACKS(GetContinuousStates)
LACKS(GetNominalsOfContinuousStates) LACKS(GetNumberOfEventIndicators)
LACKS(GetNumberOfContinuousStates) LACKS(EnterStepMode) LACKS(GetOutputDerivatives)
LACKS(ActivateModelPartition)
