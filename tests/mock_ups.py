"""FMUs of `data/decay.c`, for either version of FMI and either interface."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent / "data/decay.c"
PARAMETER = 'causality="parameter" variability="fixed"'
# In the order of their value references: name, type, the variable's attributes and the type's.
VARIABLES = [
    ("time", "Real", 'causality="independent"', ""),
    ("x", "Real", 'causality="output" initial="exact"', 'start="1" unit="m"'),
    ("der(x)", "Real", "", 'derivative="{x}"'),
    ("saw", "Real", 'causality="output" initial="approx"', 'start="0"'),
    ("der(saw)", "Real", "", 'derivative="{saw}"'),
    ("k", "Real", PARAMETER, 'start="1" declaredType="Rate" max="20"'),
    ("u", "Real", 'causality="input"', 'start="0" unit="m/s"'),  # a unit with no definition
    ("period", "Real", PARAMETER, 'start="0.37"'),
    ("rise", "Real", PARAMETER, 'start="10" unit="K" relativeQuantity="true"'),
    ("teeth", "Integer", 'causality="output" variability="discrete"', ""),
    ("fault", "Enumeration", PARAMETER, 'start="0" declaredType="Fault"'),
]
FAULTS = ["none", "error", "discard", "crash", "hang"]
ITEMS = "".join(f'<Item name="{name}" value="{i}"/>' for i, name in enumerate(FAULTS))
UNITS = """<UnitDefinitions><Unit name="1/s"/><Unit name="K"/>
    <Unit name="m"><DisplayUnit name="span_of_mine" factor="4"/></Unit></UnitDefinitions>"""


def compiled(folder):
    """Return the shared library. Each function that the source lacks does nothing."""
    pytest.importorskip("fmpy")
    from fmpy import fmi2, fmi3

    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    kinds = fmi2.FMU2Model, fmi2.FMU2Slave, fmi3.FMU3Model, fmi3.FMU3Slave
    names = {name for kind in kinds for name in dir(kind) if name.startswith(("fmi2", "fmi3"))}
    rest = (f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names)
    (folder / "rest.c").write_text("".join(rest))
    command = ["cc", "-shared", "-fPIC", SOURCE, "rest.c", "-o", "decay.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "decay.so"


def _fmi_2():
    variables = "".join(
        f'<ScalarVariable name="{name}" valueReference="{i}" {outer}><{kind} {inner}/>'
        "</ScalarVariable>"
        for i, (name, kind, outer, inner) in enumerate(VARIABLES)
    )
    return f"""<TypeDefinitions>
        <SimpleType name="Rate"><Real unit="1/s" min="0"/></SimpleType>
        <SimpleType name="Fault"><Enumeration>{ITEMS}</Enumeration></SimpleType></TypeDefinitions>
      <ModelVariables>{variables.format(x=2, saw=4)}
        <ScalarVariable name="amount" valueReference="1"><Real unit="m"/></ScalarVariable>
      </ModelVariables>
      <ModelStructure><Derivatives><Unknown index="3"/><Unknown index="5"/></Derivatives>
      </ModelStructure>"""


def _fmi_3():
    variables = ""
    for i, (name, kind, outer, inner) in enumerate(VARIABLES):
        tag = {"Real": "Float64", "Integer": "Int32"}.get(kind, kind)
        alias = '<Alias name="amount"/>' if name == "x" else ""
        variables += f'<{tag} name="{name}" valueReference="{i}" {outer} {inner}>{alias}</{tag}>'
    return f"""<TypeDefinitions><Float64Type name="Rate" unit="1/s" min="0"/>
        <EnumerationType name="Fault">{ITEMS}</EnumerationType></TypeDefinitions>
      <ModelVariables>{variables.format(x=1, saw=3)}</ModelVariables>
      <ModelStructure><ContinuousStateDerivative valueReference="2"/>
        <ContinuousStateDerivative valueReference="4"/><EventIndicator valueReference="3"/>
      </ModelStructure>"""


def write_fmu(
    folder,
    library=None,
    version=3,
    interface="CoSimulation",
    *,
    solver=0,
    variable_step=True,
    experiment='stopTime="1" stepSize="0.1"',
):
    """Write `decay.fmu`. With no library, it can be checked but not run."""
    stepping = f'canHandleVariableCommunicationStepSize="{str(variable_step).lower()}"'
    stepping += f' fixedInternalStepSize="{solver}"' if solver > 0 else ""
    head = "numberOfEventIndicators='1' guid" if version == 2 else "instantiationToken"
    text = f"""<fmiModelDescription fmiVersion="{version}.0" modelName="decay" {head}="{solver}">
      <{interface} modelIdentifier="decay" {stepping if interface == "CoSimulation" else ""}/>
      {UNITS}<DefaultExperiment {experiment}/>{_fmi_2() if version == 2 else _fmi_3()}
    </fmiModelDescription>"""
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / "decay.fmu", "w") as fmu:
        fmu.writestr("modelDescription.xml", text)
        if library:
            import fmpy

            platform = fmpy.platform if version == 2 else fmpy.platform_tuple
            fmu.write(library, f"binaries/{platform}/decay{fmpy.sharedLibraryExtension}")
