<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="3.0" modelName="tank" instantiationToken="tank">
  <CoSimulation modelIdentifier="tank" canHandleVariableCommunicationStepSize="true"/>
  <UnitDefinitions>
    <Unit name="m"/>
    <Unit name="m2"/>
    <Unit name="m3/s"/>
  </UnitDefinitions>
  <DefaultExperiment startTime="0" stopTime="400" stepSize="2"/>
  <ModelVariables>
    <Float64 name="time" valueReference="0" causality="independent"/>
    <Float64 name="inflow" valueReference="1" causality="parameter" variability="fixed" start="0.02" unit="m3/s"/>
    <Float64 name="orifice" valueReference="2" causality="parameter" variability="fixed" start="0.005" unit="m2"/>
    <Float64 name="level" valueReference="3" causality="output" initial="exact" start="0.2" unit="m"/>
  </ModelVariables>
  <ModelStructure>
    <Output valueReference="3"/>
  </ModelStructure>
</fmiModelDescription>
